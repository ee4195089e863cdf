import numpy as np
import pytest

from carprice.pricing.features.bag_of_words import BagOfWords, tokenize_words


@pytest.mark.parametrize(
    ("title", "tokens"),
    [
        ("Golf_1,6_TDI", ["golf", "1.6", "tdi"]),
        ("2016 Ram 1500 only $18,500", ["ram", "1500", "only"]),
        ("320d VB 4500", ["320", "d"]),
        ("Swift 3.5 lakh", ["swift"]),
    ],
)
def test_tokenizer_drops_prices_and_years(title, tokens):
    assert tokenize_words(title) == tokens


@pytest.mark.parametrize(
    ("texts", "rows", "expected"),
    [
        (["a b", "b", "", "a b"], [3, 1, 2, 0], [[0, 0], [0, 1], [0, 0], [1, 1]]),
        (["a b", "b"], [0, 1], [[0, 0], [0, 1]]),
        (["a b", "a b"], [0, 1], [[0, 0], [1, 1]]),
    ],
)
def test_counts_follow_taken_and_cleared_rows(texts, rows, expected):
    bag = BagOfWords.from_strings(np.array(texts, object), str.split)

    cleared = bag.take(np.array(rows)).clear_rows(np.arange(len(rows)) == 0)

    assert cleared.build_matrix().toarray().tolist() == expected
    assert cleared.count_by_row().tolist() == np.sum(expected, axis=1).tolist()
    assert cleared.count_by_token().tolist() == np.sum(expected, axis=0).tolist()
    assert bag.build_matrix()[[0]].nnz == 2
