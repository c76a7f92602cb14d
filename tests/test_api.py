"""`compare` and `adapt`, with their default candidates."""

import numpy as np
import pytest

import keras_fact as kf
from tests import reference
from tests.helpers import (
    assert_close,
    compute_accuracy,
    create_blob_classifier,
    create_blobs,
    get_trained_blob_classifier,
    needs_tensorflow,
    to_numpy,
)

pytestmark = pytest.mark.slow
IMAGES, LABELS = create_blobs([1] * 4, 320, seed=1)
# A change of contrast and brightness, which the target's statistics undo.
IMAGES = 0.2 * IMAGES + 2


@needs_tensorflow
@pytest.mark.optimized_graphs
def test_compare_trains_a_new_model_and_recommends_an_accurate_one_without_target_labels():
    (x, y), incorrect_labels = create_blobs([1] * 4), (LABELS + 1) % 4
    result = kf.compare(
        create_blob_classifier(), (x, np.eye(4)[y]), (IMAGES, incorrect_labels), ["mcc"], steps=65
    )
    assert {"source only", "MCC"} < set(result.models) == {row["method"] for row in result.rows}
    for name in result.recommended, "MCC":
        assert compute_accuracy(result.models[name], IMAGES, LABELS) > 0.9
    for row in result.rows:
        model = result.models[row["method"]]
        assert row["accuracy"] == compute_accuracy(model, IMAGES, incorrect_labels)
    assert [history["step"][-1] for history in result.histories.values() if history] == [65] * 4
    assert result.is_decided


def test_zero_steps_estimate_the_target_statistics_from_sorted_images():
    model = get_trained_blob_classifier()
    initial_weights = model.get_weights()
    adapted = kf.adapt(model, (IMAGES[np.argsort(LABELS)], -LABELS), steps=0)
    mean, covariance = reference.compute_moments(to_numpy(model.layers[0](IMAGES)), 1)
    norm = adapted.layers[1]
    assert_close([norm.moving_mean[1], norm.moving_covariance[1]], [mean, covariance], 1e-3)
    assert compute_accuracy(model, IMAGES, LABELS) < 0.6
    assert compute_accuracy(adapted, IMAGES, LABELS) > 0.95
    assert_close(kf.fold(adapted, domain="source")(IMAGES), model(IMAGES), 1e-3)
    assert_close(model.get_weights(), initial_weights, 0)


def test_self_training_keeps_frozen_weights_and_the_statistics_of_the_source():
    model = create_blob_classifier()
    model.set_weights(get_trained_blob_classifier().get_weights())
    model.layers[0].trainable = model.layers[1].trainable = False
    result = kf.compare(model, None, IMAGES, steps=10, learning_rate=1e-3)
    adapted = result.models["self-training, source prior"]
    assert compute_accuracy(adapted, IMAGES, LABELS) > 0.95
    assert compute_accuracy(kf.fold(adapted, domain="source"), *create_blobs([1] * 4)) > 0.95
    assert_close(adapted.layers[1].moving_mean[0], model.layers[1].moving_mean, 0)
    assert [x.trainable for x in adapted.layers] == [x.trainable for x in model.layers]
    assert_close(adapted.layers[0].kernel, model.layers[0].kernel, 0)
    old, new = (to_numpy(x.layers[-1].kernel) for x in (model, adapted))
    assert np.abs(new - old).max() > 1e-3


@needs_tensorflow
def test_reviewed_labels_give_an_accurate_model_under_label_shift():
    model, (images, labels) = get_trained_blob_classifier(), create_blobs([1, 0, 0, 3], 200, seed=1)
    images, source = 0.2 * images + 2, create_blobs([1] * 4)
    support_set, others = (images[:20], labels[:20]), (images[20:], labels[20:])
    result = kf.compare(model, source, (images, labels), support_set=support_set, steps=16)
    assert_close(result.models["unchanged"](images), model(images), 1e-3)
    accuracy = compute_accuracy(result.models[result.recommended], *others)
    assert result.rows[0]["accuracy"] == accuracy > 0.95 > compute_accuracy(model, *others)


def test_a_dominant_class_warns_and_leaves_the_outputs_unchanged():
    x, _ = create_blobs([27, 1, 1, 1], seed=1)
    with pytest.warns(UserWarning, match="changed nothing"):
        adapted = kf.adapt(get_trained_blob_classifier(), x)
    assert_close(adapted(x), get_trained_blob_classifier()(x), 1e-3)


def test_a_support_set_overrules_the_evidence_of_the_images():
    model = get_trained_blob_classifier()
    # These labels say that the unchanged model is right, which the images alone contradict.
    support_set = IMAGES[:20], to_numpy(model(IMAGES[:20])).argmax(1)
    adapted = kf.adapt(model, IMAGES, support_set=support_set, steps=0)
    assert_close(adapted(IMAGES), model(IMAGES), 1e-3)


def test_images_of_another_shape_are_refused():
    with pytest.raises(ValueError, match="shape"):
        kf.adapt(create_blob_classifier(), np.zeros((20, 9, 8, 1)), steps=0)
