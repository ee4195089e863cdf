from carprice.pricing.depreciation.basis import normalize_trims


def test_trim_is_truncated_to_its_longest_frequent_prefix():
    trims = (
        [f"GTI Performance extra{n}" for n in range(8)] + ["gti"] * 3 + [f"GTI x{n}" for n in range(6)] + ["R", None]
    )

    assert normalize_trims(trims) == ["GTI Performance"] * 8 + ["GTI"] * 9 + [None, None]
