import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_fact.models.output_spec import OutputSpec
from keras_fact.objectives import MEC
from keras_fact.objectives.pseudo_labels.neighbor_memory import NeighborMemory
from tests import reference
from tests.helpers import (
    SHAPE,
    Mirror,
    assert_close,
    create_classifier,
    create_paired_batch,
    create_trainer,
    fit_model,
    to_numpy,
)

LOGITS_SPEC = OutputSpec("categorical", True, (3,))


def smooth_predictions(memory, outputs, features, output_spec=LOGITS_SPEC):
    return np.exp(
        to_numpy(memory.smooth_predictions(output_spec, np.float32(outputs), np.float32(features)))
    )


def test_a_prediction_is_averaged_with_its_five_nearest_neighbors_by_cosine():
    rng, memory = np.random.default_rng(0), NeighborMemory(3, 6)
    logits, features = rng.normal(size=(2, 300, 3)), rng.normal(size=(2, 300, 6)) + 5
    assert_close(
        smooth_predictions(memory, logits[0], features[0]), reference.compute_softmax(logits[0])
    )

    stored_features, query_features = features - features.mean(axis=1, keepdims=True)
    nearest = np.argsort(
        -query_features
        @ (stored_features / np.linalg.norm(stored_features, axis=1, keepdims=True)).T
    )[:, :5]
    expected = (
        reference.compute_softmax(logits[1]) + reference.compute_softmax(logits[0])[nearest].mean(1)
    ) / 2
    assert_close(smooth_predictions(memory, logits[1], features[1]), expected)


@pytest.mark.parametrize("sizes", [(1500, 0, 1000), (3000,)], ids=str)
def test_the_memory_holds_2048_rows_and_evicts_the_oldest(sizes):
    memory, start = NeighborMemory(1, 2), 0
    for size in sizes:
        indices = np.arange(start, start := start + size)[:, None]
        smooth_predictions(memory, indices, np.ones((size, 2)))
    first = 0 if len(sizes) == 1 else start - 2048
    assert_close(np.sort(memory.outputs.numpy()[:, 0]), np.arange(first, first + 2048.0), 0)


def test_wide_features_use_bounded_memory_and_smooth_multi_label_outputs():
    rng, memory = np.random.default_rng(0), NeighborMemory(2, 5000)
    labels = np.eye(2)[np.arange(300) % 2]
    features = labels @ rng.normal(size=(2, 5000)) + rng.normal(size=(300, 5000))
    output_spec = OutputSpec("multi_label", False, (2,))
    smooth_predictions(memory, labels, features, output_spec)
    blended = smooth_predictions(memory, np.full((300, 2), 0.5), features, output_spec)
    assert_close(blended[..., 1], 0.25 + labels / 2)
    assert memory.directions.shape[1] == 512


def create_row_classifier():
    """Return a classifier whose last dense layer treats each row of pixels as an example."""
    images = keras.Input(SHAPE)
    scores = layers.Dense(3)(ops.reshape(images, (-1, 10)))
    return keras.Model(images, ops.mean(ops.reshape(scores, (-1, 6, 3)), axis=1))


@pytest.mark.parametrize(
    ("create_model", "width"),
    [(lambda: create_classifier(layers.Flatten(), layers.Dense(7)), 7), (create_row_classifier, 3)],
)
def test_mec_stores_features_and_falls_back_to_outputs(create_model, width):
    trainer, (x, y) = (
        create_trainer(create_model(), [MEC(augmenter=Mirror())]),
        create_paired_batch(),
    )
    expected_outputs = to_numpy(trainer.classifier(x["target"]))
    fit_model(trainer, x, y)
    memory = trainer.objectives[0].pseudo_labeler.memory
    assert memory.directions.shape[1] == width
    assert_close(memory.outputs.numpy()[:8], expected_outputs)
