import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_fact.scoring.validators import compute_target_scores
from tests import reference


@given(st.integers(0, 2**31), st.integers(2, 9))
def test_target_score_is_the_normalized_mutual_information_of_the_views(seed, class_count):
    clean, perturbed = reference.compute_softmax(
        3 * np.random.default_rng(seed).normal(size=(2, 9, class_count))
    )
    joint = np.mean([np.outer(a, b) for a, b in zip(clean, perturbed, strict=True)], axis=0)
    information = np.sum(joint * np.log(joint / np.outer(clean.mean(0), perturbed.mean(0))))
    assert compute_target_scores(clean, perturbed)["target_score"] == pytest.approx(
        information / np.log(class_count)
    )


def test_only_balanced_confident_and_consistent_predictions_score_high():
    uniform, collapsed, uncertain = np.eye(4), np.eye(4)[[0] * 4], np.full((4, 4), 0.25)
    assert list(compute_target_scores(uniform, uniform).values()) == pytest.approx([1, 1, 1])
    assert list(compute_target_scores(collapsed, collapsed).values()) == pytest.approx([0, 0, 1])
    assert list(compute_target_scores(uniform, uncertain).values()) == pytest.approx([0, 1, 0.25])
