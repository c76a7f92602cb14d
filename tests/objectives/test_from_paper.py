import itertools

import numpy as np
import pytest
from keras import layers, ops

from keras_fact.layers import DomainWhitening, FourierAmplitudeMix
from keras_fact.objectives import FACT, MEC
from tests import reference
from tests.helpers import (
    assert_close,
    create_classifier,
    create_labeled_batch,
    create_paired_batch,
    create_trainer,
    fit_model,
    get_values,
    to_numpy,
)


def assert_step_matches(objective, normalization, batch, compute_losses):
    """Compare a step's loss and update with `compute_losses(student, teacher)`.

    Both arguments map normalized images to logits.
    """
    trainer = create_trainer(create_classifier(normalization), [objective])
    fit_model(trainer, *batch)
    teacher_kernel = trainer.teacher.shadows[-2]
    teacher_kernel.assign(np.random.default_rng(0).normal(size=teacher_kernel.shape))

    def create_head(gamma, beta, kernel, bias):
        return lambda x: (gamma * x + beta).reshape(len(x), -1) @ np.float64(kernel) + bias

    shadows = zip(trainer.teacher.shadows, trainer.classifier.weights, strict=True)
    teacher = create_head(*get_values(shadow for shadow, weight in shadows if weight.trainable))
    gamma, beta, kernel, bias = get_values(trainer.classifier.trainable_weights)

    def compute_loss(kernel):
        return compute_losses(create_head(gamma, beta, kernel, bias), teacher).mean()

    # The second epoch is past any ramp-up.
    history = fit_model(trainer, *batch, initial_epoch=1, epochs=2)
    assert_close(history["loss"][0], compute_loss(kernel), 1e-4)
    expected = kernel - 0.05 * reference.estimate_gradient(compute_loss, kernel)
    assert_close(trainer.classifier.trainable_weights[-2], expected, 1e-4)


def test_a_step_of_fact_from_paper_matches_the_published_formula():
    objective, (x, y) = FACT.from_paper(), create_labeled_batch()
    assert objective.augmenter.factor == (0, 1)
    objective.augmenter.factor, x = (0.7, 0.7), 255 * x
    unclipped = reference.mix_amplitudes(x, x[::-1], 0.7)
    assert unclipped.min() < 0 < 255 < unclipped.max()
    views = np.concatenate([x, np.clip(unclipped, 0, 255)])
    original, mixed = np.split((views - views.mean((0, 1, 2))) / views.std((0, 1, 2)), 2)

    def compute_losses(student, teacher):
        supervised = sum(reference.compute_cross_entropy(student(v), y) for v in (original, mixed))
        a2o = reference.compute_softened_kl(teacher(original), student(mixed), temperature=10)
        o2a = reference.compute_softened_kl(teacher(mixed), student(original), temperature=10)
        return supervised / 2 + 2 * (a2o + o2a)

    assert_step_matches(objective, layers.BatchNormalization(), (x, y), compute_losses)


@pytest.mark.parametrize("mean_teacher", [False, True])
def test_a_step_of_mec_from_paper_matches_the_published_formula(mean_teacher):
    objective, (x, y) = MEC.from_paper(mean_teacher=mean_teacher), create_paired_batch()
    # The two views get fixed affine maps, which mirror the rows and the columns.
    diagonals, draw_parameters = (
        itertools.cycle([(-1, 1), (1, -1)]),
        objective.augmenter.draw_parameters,
    )

    def draw_mirror(count, warp):
        matrices, shifts, sigmas = draw_parameters(count, warp)
        return ops.ones_like(matrices) * np.diag(np.float32(next(diagonals))), shifts, sigmas

    objective.augmenter.draw_parameters = draw_mirror
    source, first, second = (
        reference.whiten_features(view, group_size=2)
        for view in (x["source"], x["target"][:, ::-1], x["target"][:, :, ::-1])
    )

    def compute_losses(student, teacher):
        first_logits = (teacher if mean_teacher else student)(first)
        consensus = reference.compute_consensus(first_logits, student(second))
        return reference.compute_cross_entropy(student(source), y) + 0.1 * consensus

    assert_step_matches(objective, DomainWhitening(2), (x, y), compute_losses)


@pytest.mark.parametrize("count", [8, 7])
def test_paired_images_are_each_others_partners_and_share_their_strength(count):
    images = create_labeled_batch(count)[0] + np.float32(np.arange(count))[:, None, None, None]
    layer = FourierAmplitudeMix.from_config(FourierAmplitudeMix(paired=True).get_config())
    mixed = to_numpy(layer(images, training=True))
    # The mean is the amplitude at frequency zero, so it gives each pair's strength.
    means, mixed_means = (np.float64(x).mean((1, 2, 3)) for x in (images, mixed))
    half = (mixed_means - means)[: count // 2] / (means[::-1] - means)[: count // 2]
    strengths = np.concatenate([half, np.zeros(count % 2), half[::-1]])
    assert 0 <= half.min() < half.max() - 0.1 < 0.9
    assert_close(mixed, reference.mix_amplitudes(images, images[::-1], strengths), 1e-4)
