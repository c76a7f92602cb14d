import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keras_fact.adaptation.features.discriminant import (
    DomainAligner,
    HeadTrainer,
    LabeledRows,
    Moments,
    fit_head,
)
from keras_fact.adaptation.pseudo_labels import create_labelers
from keras_fact.selection import Assumption
from keras_fact.selection.evidence import compute_class_alignment


def create_clusters(counts, seed=0, offset=0.0):
    labels = np.repeat(np.arange(len(counts)), counts)
    noise = np.random.default_rng(seed).normal(size=(len(labels), 8))
    return LabeledRows(6 * np.eye(8)[labels] + noise + offset, np.eye(len(counts))[labels])


def fit_view(view):
    return fit_head(Moments.pool_views([view]), view.features)


def train_heads(baseline, views, features, prior):
    trainer = HeadTrainer(baseline, views, features)
    labelers = create_labelers(len(baseline.bias), prior, None, is_frozen=True)
    return {Assumption.NONE: baseline} | {x.assumption: trainer.train(x) for x in labelers}


def compute_accuracy(head, view):
    return np.mean(head.compute_logits(view.features).argmax(1) == view.class_weights.argmax(1))


@given(st.lists(st.integers(3, 30), min_size=2, max_size=6), st.floats(0.1, 1))
def test_a_head_is_proportional_to_the_discriminant_of_balanced_classes(counts, shrinkage):
    x, one_hot = view = create_clusters(counts)
    groups = [x[column == 1] for column in one_hot.T]
    covariance = np.mean([np.cov(group.T, bias=True) for group in groups], axis=0)
    covariance += shrinkage * (np.trace(covariance) / 8 * np.eye(8) - covariance)
    differences = x[:, None] - [group.mean(axis=0) for group in groups]
    expected = -np.einsum("nki,ij,nkj->nk", differences, np.linalg.inv(covariance), differences)
    expected -= expected.mean(axis=1, keepdims=True)
    expected *= (4 + np.log(len(counts))) / expected.max(axis=1).mean()
    actual = fit_head(Moments.pool_views([view]), x, shrinkage).compute_logits(x)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_class_without_weight_is_never_predicted():
    view = create_clusters([20, 0, 20])
    probabilities = fit_view(view).compute_probabilities(view.features)
    assert probabilities[:, 1].max() < 1e-9


def test_constant_features_give_uniform_probabilities():
    view = LabeledRows(np.ones((6, 4)), np.eye(2)[np.arange(6) % 2])
    np.testing.assert_allclose(fit_view(view).compute_probabilities(view.features), 0.5)


def test_bounds_recover_a_class_that_the_shift_has_hidden():
    source, target = create_clusters([60] * 4), create_clusters([60] * 4, 1, 9 * np.eye(8)[0])
    for views in [source], []:
        heads = train_heads(fit_view(source), views, target.features, None)
        assert compute_accuracy(heads[Assumption.NONE], target) < 0.4
        assert compute_accuracy(heads[Assumption.UNIFORM_PRIOR], target) > 0.95


def test_absent_classes_harm_only_the_uniform_prior_whose_alignment_shows_it():
    source, target = create_clusters([60] * 4), create_clusters([100, 100, 0, 0], 1)
    baseline = fit_view(source)
    heads = train_heads(baseline, [source], target.features, None)
    given_heads = train_heads(baseline, [source], target.features, np.array([0.5, 0.5, 0, 0]))
    assert compute_accuracy(heads[Assumption.ANY_PRIOR], target) > 0.98
    assert compute_accuracy(given_heads[Assumption.GIVEN_PRIOR], target) > 0.98

    labels, probabilities = (
        target.class_weights.argmax(1),
        baseline.compute_probabilities(target[0]),
    )
    split_labels = labels + 2 * (np.arange(200) % 2)
    assert compute_class_alignment(labels, probabilities) > 0.29
    assert compute_class_alignment(split_labels, probabilities) < 0


@given(st.lists(st.integers(3, 30), min_size=2, max_size=6))
def test_standardized_moments_are_those_of_the_standardized_rows(counts):
    x, one_hot = create_clusters(counts)
    scale = np.sqrt((x.var(axis=0) + x.var(axis=0).mean()) / 2)
    actual = Moments.from_rows(x, one_hot).standardize(one_hot.mean(axis=0))
    expected = Moments.from_rows((x - x.mean(axis=0)) / scale, one_hot)
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)


def test_statistics_per_domain_undo_an_offset_and_labels_undo_a_swap_of_classes():
    source, target = (
        create_clusters([60] * 4),
        create_clusters([90, 60, 60, 30], 1, 9 * np.eye(8)[0]),
    )
    assert compute_accuracy(DomainAligner([source], target.features).fit(), target) > 0.95
    swapped = target._replace(class_weights=target.class_weights[:, [1, 0, 2, 3]])
    support = LabeledRows(*(column[::3] for column in swapped))
    assert compute_accuracy(DomainAligner([source], target.features).fit(support), swapped) > 0.9
