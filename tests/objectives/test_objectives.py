import keras
import numpy as np
import pytest

from keras_fact.layers import DomainWhitening, FourierRestyle, RandomAffineBlur
from keras_fact.objectives import FACT, MEC, Entropy
from tests import reference
from tests.helpers import (
    Mirror,
    assert_close,
    compute_accuracy,
    create_classifier,
    create_labeled_batch,
    create_paired_batch,
    create_trainer,
    fit_model,
    get_values,
    mirror_images,
    to_numpy,
)


def create_linear_function(weights):
    kernel, bias = weights
    return lambda x: np.float64(x).reshape(len(x), -1) @ kernel + bias


def compute_fact_loss(s, t, x, y, a2o=1, o2a=1, weight=2):
    supervised = (
        reference.compute_cross_entropy(s(x), y)
        + reference.compute_cross_entropy(s(mirror_images(x)), y)
    ) / 2
    kl = a2o * reference.compute_softened_kl(
        t(x), s(mirror_images(x))
    ) + o2a * reference.compute_softened_kl(t(mirror_images(x)), s(x))
    return supervised + weight * kl


def create_objective(objective_class, **settings):
    if objective_class is FACT:
        settings = {"weight": 2, "temperature": 10} | settings
    return objective_class(**{"augmenter": Mirror(), "ramp": 0} | settings)


# The objectives, and their loss from the student s, teacher t, source x, labels y and target u.
CASES = {
    "FACT": (lambda: [create_objective(FACT)], lambda s, t, x, y, u: compute_fact_loss(s, t, x, y)),
    "mix only": (
        lambda: [create_objective(FACT, weight=0)],
        lambda s, t, x, y, u: compute_fact_loss(s, t, x, y, weight=0),
    ),
    "a2o only": (
        lambda: [create_objective(FACT, o2a=False)],
        lambda s, t, x, y, u: compute_fact_loss(s, t, x, y, o2a=0),
    ),
    "o2a only": (
        lambda: [create_objective(FACT, a2o=False)],
        lambda s, t, x, y, u: compute_fact_loss(s, t, x, y, a2o=0),
    ),
    "teacher without mix": (
        lambda: [create_objective(FACT, augmenter=keras.layers.Identity())],
        lambda s, t, x, y, u: (
            reference.compute_cross_entropy(s(x), y) + 4 * reference.compute_softened_kl(t(x), s(x))
        ),
    ),
    "DWT": (
        lambda: [Entropy(0.3, ramp=0)],
        lambda s, t, x, y, u: (
            reference.compute_cross_entropy(s(x), y) + 0.3 * reference.compute_entropy(s(u))
        ),
    ),
    "paper's MEC": (
        lambda: [create_objective(MEC, weight=0.1, augment_source=False, perturb_both=True)],
        lambda s, t, x, y, u: (
            reference.compute_cross_entropy(s(x), y)
            + 0.1 * reference.compute_consensus(*[s(mirror_images(u))] * 2)
        ),
    ),
    "mean teacher": (
        lambda: [create_objective(MEC, mean_teacher=True, perturb_both=True)],
        lambda s, t, x, y, u: (
            reference.compute_cross_entropy(s(mirror_images(x)), y)
            + reference.compute_consensus(t(mirror_images(u)), s(mirror_images(u)))
        ),
    ),
    "combined": (
        lambda: [create_objective(FACT), create_objective(MEC, perturb_both=True)],
        lambda s, t, x, y, u: (
            compute_fact_loss(s, t, mirror_images(x), y)
            + reference.compute_consensus(*[s(mirror_images(u))] * 2)
        ),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_an_update_matches_the_gradient_of_the_reference_loss(case):
    create_objectives, compute_expected_loss = CASES[case]
    trainer, (x, y) = (
        create_trainer(create_classifier(), create_objectives()),
        create_paired_batch(),
    )
    fit_model(trainer, x, y)
    kernel = trainer.teacher.shadows[0]
    kernel.assign(np.random.default_rng(0).normal(size=kernel.shape))
    teacher, (kernel, bias) = (
        create_linear_function(get_values(trainer.teacher.shadows)),
        trainer.classifier.get_weights(),
    )

    def compute_loss(kernel):
        return compute_expected_loss(
            create_linear_function((kernel, bias)), teacher, x["source"], y, x["target"]
        ).mean()

    assert_close(fit_model(trainer, x, y)["loss"][0], compute_loss(kernel))
    expected = kernel - 0.05 * reference.estimate_gradient(compute_loss, kernel)
    assert_close(trainer.classifier.get_weights()[0], expected)


def test_mec_trains_the_perturbed_view_on_the_sharpened_clean_prediction():
    trainer, (x, y) = (
        create_trainer(create_classifier(), [create_objective(MEC)]),
        create_paired_batch(),
    )
    trainer.build(x["source"].shape)
    # Converged priors that are well inside their bounds give every class a weight of 1.
    balancer = trainer.objectives[0].pseudo_labeler.balancer
    balancer.updates.assign(99)
    for estimate in balancer.unweighted_prior, balancer.source_prior:
        estimate.assign(np.full(6, 1 / 3))
    kernel, bias = trainer.classifier.get_weights()
    labels = reference.compute_softmax(create_linear_function((kernel, bias))(x["target"]) / 0.6)

    def compute_loss(kernel):
        s = create_linear_function((kernel, bias))
        penalty = -(labels * np.log(reference.compute_softmax(s(mirror_images(x["target"]))))).sum(
            -1
        )
        return (reference.compute_cross_entropy(s(mirror_images(x["source"])), y) + penalty).mean()

    assert_close(fit_model(trainer, x, y)["loss"][0], compute_loss(kernel))
    expected = kernel - 0.05 * reference.estimate_gradient(compute_loss, kernel)
    assert_close(trainer.classifier.get_weights()[0], expected)


def test_fact_draws_reference_amplitudes_from_source_and_target():
    source = np.zeros((200, 4, 4, 1), "float32")
    mixed = to_numpy(FACT(augmenter=FourierRestyle(contrast=0)).views(source, source + 1)[1].images)
    assert 0.35 < np.mean(mixed.mean((1, 2, 3)) > 1e-4) < 0.65


def test_without_a_target_fact_whitens_both_views_by_their_joint_statistics():
    layer, (x, y) = DomainWhitening(1), create_labeled_batch()
    fit_model(create_trainer(create_classifier(layer), [create_objective(FACT)]), x, y)
    assert_close(layer.moving_mean[0], np.concatenate([x, mirror_images(x)]).mean((0, 1, 2)))


@pytest.mark.slow
def test_fact_learns_classes_that_differ_only_in_color():
    rng, labels = np.random.default_rng(0), np.arange(256) % 3
    x = np.float32(0.5 * np.eye(3)[labels, None, None] + 0.5 * rng.uniform(size=(256, 8, 8, 3)))
    keras.utils.set_random_seed(0)
    stack = [keras.layers.Conv2D(8, 3, activation="relu"), keras.layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((8, 8, 3)), *stack, keras.layers.Dense(3)])
    fit_model(create_trainer(model, [FACT()], keras.optimizers.Adam(0.01)), x, labels, epochs=10)
    assert compute_accuracy(model, x, labels) == 1


def test_mec_warps_the_source_less_than_the_target():
    column_indices = np.broadcast_to(np.arange(99, dtype="float32")[:, None], (500, 1, 99, 1))
    mec = MEC(augmenter=RandomAffineBlur(0, 0.1, 0, seed=0))
    source, target = (
        mec.prepare_source(column_indices),
        mec.views(column_indices, column_indices)[1].images,
    )
    shifts = [np.abs(to_numpy(view)[:, 0, 49] - 49).max() for view in (source, target)]
    assert shifts == pytest.approx([0.35 * 9.9, 9.9], rel=0.02)


def test_the_weight_ramps_as_in_the_paper():
    objective = FACT(weight=2, ramp=0.1)
    weights = [objective.compute_weight(progress) for progress in (0.0, 0.05, 0.1, 0.9)]
    assert_close(weights, [2 * np.exp(-5), 2 * np.exp(-1.25), 2, 2])


def test_one_view_of_each_image_gives_the_loss_of_the_drawn_views():
    trainer = create_trainer(create_classifier(), [create_objective(FACT, both_views=False)])
    x, y = create_labeled_batch(1)
    fit_model(trainer, x, y)
    kernel = trainer.teacher.shadows[0]
    kernel.assign(np.random.default_rng(0).normal(size=kernel.shape))
    trainer.optimizer.learning_rate, trainer.teacher.momentum = 0.0, 1.0
    trainer.teacher.updates.assign(10**9)
    s, t = (
        create_linear_function(get_values(w))
        for w in (trainer.classifier.weights, trainer.teacher.shadows)
    )
    expected = [
        (reference.compute_cross_entropy(s(a), y) + 4 * reference.compute_softened_kl(t(b), s(a)))[
            0
        ]
        for a, b in [(x, mirror_images(x)), (mirror_images(x), x)]
    ]
    trainer.make_train_function(force=True)
    losses = np.array(fit_model(trainer, x, y, epochs=12)["loss"])
    assert_close([losses.min(), losses.max()], sorted(expected), 1e-4)
    assert_close(np.mean(expected), compute_fact_loss(s, t, x, y)[0])
