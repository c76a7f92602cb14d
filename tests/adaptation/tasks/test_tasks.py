import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import keras_fact as kf
from keras_fact.adaptation.tasks import mask_adjustments
from tests.helpers import (
    assert_close,
    compute_dice,
    create_bars,
    create_disks,
    create_regressor,
    create_segmenter,
    fit_model,
    get_trained_segmenter,
    to_numpy,
)


def score_masks(model, images, masks):
    return compute_dice(np.stack(list(kf.evaluation.predict_masks(model, images))), masks)


@pytest.mark.slow
def test_adapt_restores_an_erased_foreground_and_changes_nothing_without_a_shift():
    model, (images, masks) = (
        get_trained_segmenter(),
        create_disks(32, seed=1, contrast=25, brightness=20),
    )
    assert score_masks(model, images, masks) < 0.2
    assert score_masks(kf.fold(kf.adapt(model, images)), images, masks) > 0.9
    images = create_disks(32, seed=2)[0]
    with pytest.warns(UserWarning, match="changed nothing"):
        assert_close(kf.adapt(model, images)(images), model(images), 1e-4)


@pytest.mark.slow
def test_compare_trains_a_binary_segmenter_and_chooses_with_one_support_mask():
    source, (images, masks) = (
        create_disks(32),
        create_disks(16, 20, seed=1, contrast=25, brightness=20),
    )
    settings = {"support_set": (images[:1], masks[:1]), "steps": 60, "learning_rate": 0.02}
    result = kf.compare(create_segmenter(1, "sigmoid"), source, (images, masks), **settings)
    assert "fine-tuning" in result.models
    dice = score_masks(result.models[result.recommended], images[1:], masks[1:])
    assert result.rows[0]["dice"] == pytest.approx(dice)
    assert dice > 0.85


def test_the_scale_at_which_the_model_is_confident_is_found():
    # It only finds the pixels of a bright region that fits inside a window of 7 px.
    images = keras.Input((None, None, 1))
    difference = images - 2.5 * layers.AveragePooling2D(7, 1, "same")(images)
    model = keras.Model(images, layers.Conv2D(1, 1, activation="sigmoid")(difference))
    model.layers[-1].set_weights([np.full((1, 1, 1, 1), 30.0), np.array([-3.0])])
    masks = np.zeros((2, 144, 144), "int32")
    masks[:, 36:42], masks[:, 102:108] = 1, 1
    result = kf.compare(
        model,
        None,
        np.float32(masks[..., None]),
        support_set=(np.float32(masks[:1, ..., None]), masks[:1]),
    )
    adapted = result.models[result.recommended]
    assert result.task.scale < 0.6
    assert (
        compute_dice(to_numpy(kf.fold(adapted)(np.float32(masks[..., None])))[..., 0] > 0.5, masks)
        > 0.8
    )


@given(st.integers(0, 99), st.floats(0.01, 0.9))
def test_a_foreground_is_never_lowered_and_never_raised_past_its_prior(seed, share):
    logits = np.random.default_rng(seed).normal(-2, 2, 4000)
    p = 1 / (1 + np.exp(-logits))
    biases = mask_adjustments.find_class_biases(
        np.stack([1 - p, p], 1), np.array([1 - share, share])
    )
    assert biases[0] == 0 <= biases[1]
    assert np.mean(logits + biases[1] > 0) <= max(np.mean(logits > 0), 1.05 * share)


def test_masks_of_0_and_255_are_not_silently_ignored():
    images, masks = create_disks(4)
    with pytest.raises(ValueError, match="divide masks of 0 and 255"):
        kf.compare(create_segmenter(), (images, 255 * masks), images)


@pytest.mark.slow
@pytest.mark.optimized_graphs
def test_compare_recognizes_values_and_lowers_their_error():
    target = create_bars(256, seed=1, contrast=25, brightness=150)
    result = kf.compare(create_regressor(), create_bars(256), target, steps=150, learning_rate=0.02)
    errors = {row["method"]: row["mae"] for row in result.rows}
    assert errors[result.recommended] < 0.5 * errors["source only"]
    predicted = kf.fold(result.models[result.recommended]).predict(target[0], verbose=0)[:, 0]
    assert_close(np.abs(predicted - target[1]).mean(), errors[result.recommended], 1e-3)


@pytest.mark.slow
def test_adapt_does_not_stretch_a_target_that_has_only_some_of_the_values():
    model = create_regressor()
    model.compile(keras.optimizers.Adam(0.1), "mse")
    fit_model(model, *create_bars(256), epochs=15)
    images, angles = create_bars(128, seed=1, max_angle=-15)
    rows = kf.compare(model, None, (images, angles)).rows
    errors = {row["method"]: row["mae"] for row in rows}
    assert rows[0]["mae"] <= errors["unchanged"] + 0.5


@pytest.mark.slow
def test_a_slightly_restyled_regression_is_kept_without_labels_and_learns_any():
    model = create_regressor()
    model.compile(keras.optimizers.Adam(0.1), "mse")
    fit_model(model, *create_bars(256), epochs=15)
    images, angles = create_bars(128, seed=1, contrast=90, brightness=70, max_angle=-15)
    assert kf.compare(model, None, images).recommended == "unchanged"

    # Only labels can show that the target's angles have another zero.
    settings = {"support_set": (images[:20], angles[:20] + 10), "steps": 200, "learning_rate": 0.1}
    rows = kf.compare(model, None, (images, angles + 10), **settings).rows
    errors = {row["method"]: row["mae"] for row in rows}
    assert rows[0]["method"] == "fine-tuning"
    assert errors["fine-tuning"] < errors["unchanged"] / 2
