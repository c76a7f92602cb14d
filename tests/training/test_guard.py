import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import Input, Sequential, layers

import keras_fact as kf
from keras_fact.layers import DomainWhitening, domains
from keras_fact.models import OutputSpec, get_whitening_layers
from keras_fact.objectives import MEC, Entropy
from keras_fact.training.guard import LabelShiftGuard
from keras_fact.training.guard.whitening_hook import GuardHook, PriorEffect
from tests import reference
from tests.helpers import (
    assert_close,
    compute_accuracy,
    create_blob_classifier,
    create_blobs,
    create_trainer,
    fit_model,
    get_trained_blob_classifier,
    to_numpy,
)

UNIFORM_PRIOR = [1, 1, 1, 1]


@pytest.mark.slow
def test_uneven_targets_stay_accurate_where_their_own_statistics_fail():
    x, y = create_blobs(UNIFORM_PRIOR, 640)

    def compute_accuracies(objective, guard, mixes):
        trainer = kf.Trainer(create_blob_classifier(DomainWhitening), [objective], guard=guard)
        trainer.compile("adam", create_trainer(trainer.classifier).loss)
        trainer.optimizer.learning_rate = 0.01
        trainer.build(x.shape)
        start = trainer.get_weights()
        for class_weights in mixes:
            trainer.set_weights(start)
            target, target_labels = create_blobs(class_weights, 640, seed=1)
            fit_model(trainer, {"source": x, "target": target}, y, epochs=15)
            yield compute_accuracy(trainer.classifier, target, target_labels)

    mostly, only, half, even = compute_accuracies(
        MEC(), True, [[27, 1, 1, 1], [1, 0, 0, 0], [0, 1, 0, 1], UNIFORM_PRIOR]
    )
    assert min(mostly, only, half, even) > 0.95
    assert max(compute_accuracies(Entropy(0), False, [[27, 1, 1, 1]])) < 0.9


@pytest.mark.parametrize("source_weight", [0.0, 1.0])
def test_a_layer_keeps_the_effect_of_the_prior_or_takes_the_source_statistics(source_weight):
    layer, x = DomainWhitening(1), np.float32(np.random.default_rng(0).normal(3, 2, (60, 2)))
    layer(x[:20], training=True)
    layer.updates.assign([20, 0])
    effect = PriorEffect(*np.float32([[0.5, -1], [2, 0.5]]))
    slices = [domains.Slice("source", 20), domains.Slice("target", 40)]
    hook = GuardHook({id(layer): effect}, source_weight)
    with domains.use_scope(domains.TrainingScope(slices, hook=hook)):
        outputs = to_numpy(layer(x, training=True))
    kept = reference.whiten_features(x[20:], 1) * effect.deviation + effect.mean
    expected = reference.whiten_features(x[20:], 1, x[:20]) if source_weight else kept
    assert_close(outputs[:20], reference.whiten_features(x[:20], 1))
    assert_close(outputs[20:], expected, 5e-3)
    assert_close(layer(x[20:]), outputs[20:])


def create_guard(*stack, input_shape=(4,), class_count=4):
    model, guard = Sequential([Input(input_shape), *stack]), LabelShiftGuard()
    guard.build_for(model, class_count)
    return model, guard, OutputSpec("categorical", True, (class_count,))


@settings(max_examples=5)
@given(st.integers(0, 999))
def test_the_effect_is_what_the_target_classes_show_in_the_source(seed):
    labels = np.arange(40) % 4
    features = np.random.default_rng(seed).normal(size=(40, 5, 4)) + 2 * labels[:, None, None]
    model, guard, spec = create_guard(layer := DomainWhitening(1))
    guard.priors.assign([[0.25] * 4, [0.5, 0.5, 0, 0]])
    guard.early_prior.assign([0.5, 0.5, 0, 0])
    correction = guard.compute_correction()
    correction.hook.record_source_inputs(layer, np.float32(features))
    source, target = np.eye(4, dtype="float32")[[labels, labels % 2]]
    guard.observe_step(model, spec, correction, (source, target), target)
    present = ((features - features.mean((0, 1))) / features.std((0, 1)))[labels < 2]
    effect = guard.compute_correction().hook.effects[id(layer)]
    assert_close(list(effect), [present.mean((0, 1)), present.std((0, 1))], 5e-3)


def test_the_extra_pass_removes_the_style_in_early_layers_but_keeps_the_class_prior():
    stack = DomainWhitening(1), layers.Flatten(), DomainWhitening(1)
    model, guard, spec = create_guard(*stack, input_shape=(2, 1), class_count=2)
    weights = model.get_weights()
    # The first position is brighter in every image. The style is a scale and an offset.
    target, outputs = np.float32(5 + 0.1 * np.array([[[1], [-1]]] * 8)), np.float32(3 * np.eye(2))
    guard.observe_step(model, spec, guard.compute_correction(), (outputs, outputs), target)
    assert_close(guard.early_prior, np.array([1, 0]))
    logit = 0.1 / np.sqrt(0.999 * 0.01 + 1e-3)
    assert_close(guard.confidences, 1 / (1 + np.exp([-3, -2 * logit])), 1e-3)
    assert_close(model.get_weights(), weights, 0)


@pytest.mark.parametrize(
    ("prior", "confidence", "is_corrected", "source_weight"),
    [
        ([0.35, 0.25, 0.25, 0.15], 0.9, False, 0),
        ([0.4, 0.4, 0.1, 0.1], 0.6, False, 0),
        ([0.5, 0.5, 0, 0], 0.9, True, 0),
        ([0.9, 0.1, 0, 0], 0.9, True, 1),
    ],
    ids=["a small distance", "errors under a large shift", "absent classes", "a dominant class"],
)
def test_the_guard_acts_on_a_distance_that_errors_do_not_explain(
    prior, confidence, is_corrected, source_weight
):
    _, guard, _ = create_guard(layers.Identity())
    guard.priors.assign([[0.25] * 4, prior])
    guard.early_prior.assign(prior)
    guard.confidences.assign([0.9, confidence])
    hook, penalty_weight, class_prior = guard.compute_correction()
    expected = np.array(prior if is_corrected else [0.25] * 4)
    assert_close([class_prior, penalty_weight], [expected, np.minimum(expected, 0.25).sum()], 1e-3)
    assert float(hook.source_weight) == source_weight


@pytest.mark.parametrize(
    ("create_model", "update_count", "is_corrected"),
    [
        (lambda x: create_blob_classifier(DomainWhitening), 99, False),
        (lambda x: create_blob_classifier(DomainWhitening), 100, True),
        (lambda x: kf.convert(create_blob_classifier()), 0, False),
        (lambda x: kf.convert(create_blob_classifier(), x), 0, False),
        (lambda x: kf.convert(get_trained_blob_classifier(), x), 0, True),
    ],
    ids=["new", "after 100 steps", "new, converted", "new, measured", "trained, converted"],
)
def test_only_a_trained_network_can_show_a_dominant_class(create_model, update_count, is_corrected):
    model, guard = create_model(create_blobs(UNIFORM_PRIOR)[0]), LabelShiftGuard()
    guard.build_for(model, 4)
    guard.priors.assign([[0.25] * 4, [1, 0, 0, 0]])
    guard.early_prior.assign([1, 0, 0, 0])
    for layer in (whitening_layers := get_whitening_layers(model)):
        layer.updates.assign_add([update_count] * 2)
    hook, penalty_weight, class_prior = guard.compute_correction(whitening_layers)
    assert float(hook.source_weight) == is_corrected
    assert_close(penalty_weight, np.array(0.25 if is_corrected else 1), 1e-3)
    assert_close(class_prior, np.array([1, 0, 0, 0] if is_corrected else [0.25] * 4), 1e-3)
