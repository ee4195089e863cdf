import numpy as np
import pytest

from carprice.pricing.calibration import shift_skewed_intervals


@pytest.mark.parametrize(
    ("low", "high", "expected_low"),
    [(-1.0, 0.8, -1.0), (-1.8, 1.2, -np.log(4.95)), (-2.0, 1.5, -2.0)],
    ids=["narrow", "skewed", "too wide"],
)
def test_only_an_interval_that_then_fits_is_shifted(low, high, expected_low):
    [offsets] = shift_skewed_intervals(np.array([[low, 0.7 * low, -0.1, 0.1, 0.7 * high, high]]))
    assert (offsets[0], offsets[-1] - offsets[0]) == pytest.approx((expected_low, high - low))
