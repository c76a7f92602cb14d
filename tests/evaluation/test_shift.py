import numpy as np
import pytest

from keras_fact.evaluation import detect_shift, shift
from tests.helpers import create_blob_classifier, create_blobs


def test_p_values_are_valid_for_samples_of_one_distribution(monkeypatch):
    monkeypatch.setattr(shift, "_PERMUTATION_COUNT", 199)
    rng, is_target = np.random.default_rng(0), np.arange(40) < 15
    p_values = np.array(
        [
            shift.compare_samples(tuple(rng.normal(size=(2, 40, 3))), is_target, rng).p_value
            for _ in range(300)
        ]
    )
    assert 0.01 < np.mean(p_values <= 0.05) < 0.08
    assert np.mean(p_values <= 0.5) < 0.55


@pytest.mark.parametrize(
    ("class_weights", "gain", "is_shifted"),
    [([1, 1, 1, 1], 1, False), ([1, 1, 1, 1], 0.7, True), ([1, 0, 0, 0], 1, True)],
    ids=["no shift", "contrast", "class prior"],
)
def test_a_change_of_style_or_of_the_prior_is_detected(class_weights, gain, is_shifted):
    target = gain * create_blobs(class_weights, 50, seed=1)[0]
    result = detect_shift(create_blob_classifier(), create_blobs([1] * 4, 100), target)
    assert (result.p_value < 0.05, result.effect_size > 0.5) == (is_shifted, is_shifted)


def test_too_few_images_are_refused():
    with pytest.raises(ValueError, match="at least 10 images"):
        detect_shift(create_blob_classifier(), create_blobs([1] * 4), create_blobs([1] * 4, 9))
