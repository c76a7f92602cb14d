import numpy as np
import pytest
from keras import layers, ops

from keras_fact.models.inference import suppress_losses
from keras_fact.objectives import FACT, MEC, Entropy
from keras_fact.training import passes
from tests.helpers import (
    Mirror,
    create_classifier,
    create_paired_batch,
    create_trainer,
    create_whitening_classifier,
    fit_model,
    get_values,
)
from tests.training.trainers import create_eager_trainer


class BatchSizeRecorder(layers.Layer):
    """Records the batch size of each traced training call, and adds a loss of 1 to every call."""

    def __init__(self):
        super().__init__()
        self.batch_sizes = set()

    def call(self, x, training=False):
        if training:
            self.batch_sizes.add(x.shape[0])
        self.add_loss(ops.ones(()))
        return x


@pytest.fixture(autouse=True)
def enable_separate_passes(monkeypatch):
    monkeypatch.setattr(passes, "_MIN_SEPARATE_SIZE", 0)


def create_mec():
    return MEC(augmenter=Mirror(), ramp=0)


@pytest.mark.parametrize(
    ("layer_classes", "create_objectives", "expected_batch_sizes"),
    [
        ([], lambda: [create_mec()], {8, 16}),
        ([], lambda: [FACT(0)], {8, 16}),
        ([], lambda: [create_mec(), Entropy()], {24}),
        ([layers.BatchNormalization], lambda: [create_mec()], {24}),
    ],
)
def test_a_view_without_gradients_runs_in_a_separate_pass_only_if_equivalent(
    layer_classes, create_objectives, expected_batch_sizes
):
    recorder = BatchSizeRecorder()
    create_eager_trainer(
        create_whitening_classifier(recorder, *(layer_class() for layer_class in layer_classes)),
        create_objectives(),
    ).train_on_batch(*create_paired_batch())
    assert recorder.batch_sizes == expected_batch_sizes


@pytest.mark.slow
def test_separate_passes_match_the_weights_and_statistics_of_one_pass(monkeypatch):
    def train_and_get_weights(create):
        trainer = create(
            create_whitening_classifier(), [FACT(augmenter=Mirror()), create_mec()], guard=True
        )
        fit_model(trainer, *create_paired_batch(), epochs=3)
        return get_values(trainer.weights)

    separate_pass_weights = train_and_get_weights(create_trainer)
    monkeypatch.setattr(passes, "_MIN_SEPARATE_SIZE", np.inf)
    one_pass_weights = train_and_get_weights(create_eager_trainer)
    for actual, expected in zip(separate_pass_weights, one_pass_weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5)


@pytest.mark.slow
def test_only_the_gradient_pass_adds_layer_losses():
    def compute_zero_loss(labels, outputs):
        return 0 * outputs[:, 0]

    trainer = create_trainer(
        create_whitening_classifier(BatchSizeRecorder()),
        [create_mec()],
        loss=compute_zero_loss,
        guard=True,
    )
    trainer.from_logits = True
    assert fit_model(trainer, *create_paired_batch())["supervised_loss"] == [1]


def test_dropout_draws_a_new_mask_after_suppress_losses():
    model, x = create_classifier(layers.Dropout(0.5)), create_paired_batch()[0]["source"]
    with suppress_losses(model):
        first = model(x, training=True)
    assert not ops.all(first == model(x, training=True))
