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


def create_bursts(scene_count, burst_size, rng):
    frames = rng.random((scene_count, 16, 16, 1)).repeat(burst_size, axis=0)
    return frames + rng.normal(0, 0.02, frames.shape)


@pytest.mark.parametrize(("scene_count", "burst_size"), [(40, 1), (8, 5), (10, 30)])
def test_one_frame_of_each_burst_is_selected(scene_count, burst_size):
    rng = np.random.default_rng(0)
    indices = shift.select_distinct_images(create_bursts(scene_count, burst_size, rng), rng)
    assert (indices // burst_size).tolist() == list(range(scene_count))


def test_bursts_raise_no_false_alarms_and_hide_no_shift(monkeypatch):
    monkeypatch.setattr(shift, "_PERMUTATION_COUNT", 199)
    rng = np.random.default_rng(0)

    def is_alarm(gain):
        samples = [x * create_bursts(20, 5, rng) for x in (1, gain)]
        source, target = (x[shift.select_distinct_images(x, rng)] for x in samples)
        images = np.concatenate([source, target])
        descriptors = images.reshape(len(images), -1), shift.describe_pixels(images)
        is_target = np.arange(len(images)) >= len(source)
        return shift.compare_samples(descriptors, is_target, rng).p_value <= 0.05

    assert sum(is_alarm(1) for _ in range(30)) <= 4
    assert all(is_alarm(0.9) for _ in range(5))


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_shift_is_detected_among_mostly_blank_frames(noise):
    source, target = np.random.default_rng(0).random((2, 200, 8, 8, 1))
    source[:160] *= noise
    target[:160] *= 5 * noise
    assert detect_shift(create_blob_classifier(), source, target / 5).p_value < 0.05


def test_too_few_scenes_are_refused():
    source, target = create_blobs([1] * 4)[0], create_blobs([1] * 4, 3)[0].repeat(5, axis=0)
    with pytest.raises(ValueError, match="target with 15 images in 3 groups"):
        detect_shift(create_blob_classifier(), source, target)
