import numpy as np
import pytest

from keras_fact.validation import check_class_names


@pytest.mark.parametrize(
    "class_names",
    [
        {1: "cat", 0: "dog"},
        {"1": "cat", "0": "dog"},
        {"cat": np.int64(1), "dog": 0},
        np.array([b"dog", b"cat"]),
    ],
    ids=str,
)
def test_class_names_are_ordered_by_their_indices(class_names):
    assert check_class_names(class_names) == ["dog", "cat"]


@pytest.mark.parametrize(
    ("class_names", "message"),
    [
        ({"cat", "dog"}, "list in index order"),
        ("cat,dog", "list in index order"),
        ({1: "cat", 2: "dog"}, "each index from 0 to 1"),
        (["cat", "cat"], "unique"),
    ],
)
def test_unordered_or_invalid_class_names_raise(class_names, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_class_names(class_names)
