"""The papers' formulas in float64 NumPy, independent of the library's implementation."""

import numpy as np


def mix_amplitudes(images, references, strength, window=1.0):
    """The literal formula, on raw pixels of shape (batch, height, width, channels)."""
    spectrum, reference_spectrum = (
        np.fft.fft2(np.float64(x), axes=(1, 2)) for x in (images, references)
    )
    rows, columns = (np.abs(np.fft.fftfreq(n)) <= window / 2 + 1e-9 for n in images.shape[1:3])
    blend_weights = np.reshape(strength, (-1, 1, 1, 1)) * np.outer(rows, columns)[..., None]
    amplitude = (1 - blend_weights) * np.abs(spectrum) + blend_weights * np.abs(reference_spectrum)
    phase = np.where(np.abs(spectrum) < 1e-9, 0, np.angle(spectrum))
    return np.fft.ifft2(amplitude * np.exp(1j * phase), axes=(1, 2)).real


def compute_moments(x, group_size):
    rows = np.float64(x).reshape(-1, x.shape[-1])
    groups = np.split(rows, rows.shape[1] // group_size, axis=1)
    return rows.mean(0), np.array([np.atleast_2d(np.cov(g.T, bias=True)) for g in groups])


def whiten_features(x, group_size, like=None, epsilon=1e-3):
    """Whiten `x` by the statistics of `like`, or by its own."""
    return whiten_with_moments(
        x, *compute_moments(x if like is None else like, group_size), epsilon
    )


def whiten_with_moments(x, mean, covariances, epsilon=1e-3):
    group_size = covariances.shape[-1]
    groups = np.split((np.float64(x) - mean).reshape(-1, x.shape[-1]), len(covariances), axis=1)
    factors = np.linalg.cholesky((1 - epsilon) * covariances + epsilon * np.eye(group_size))
    whitened = [np.linalg.solve(f, g.T).T for f, g in zip(factors, groups, strict=True)]
    return np.concatenate(whitened, axis=1).reshape(x.shape)


def compute_softmax(logits):
    exponentials = np.exp(np.float64(logits) - np.max(logits, -1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def compute_cross_entropy(logits, labels):
    return -np.log(compute_softmax(logits)[np.arange(len(labels)), labels])


def compute_entropy(logits):
    return -(compute_softmax(logits) * np.log(compute_softmax(logits))).sum(-1)


def compute_consensus(first, second):
    return -0.5 * np.log(compute_softmax(first) * compute_softmax(second)).max(-1)


def compute_softened_kl(teacher, student, temperature=10):
    t, s = compute_softmax(teacher / temperature), compute_softmax(student / temperature)
    return (t * np.log(t / s)).sum(-1)


def compute_squared_difference(teacher, student):
    return np.square(compute_softmax(teacher) - compute_softmax(student)).mean(-1)


def compute_class_confusion(logits, weights_from=None, temperature=2.5):
    """The weights carry no gradient, so they are computed from `weights_from` if it is given."""
    p = compute_softmax(logits / temperature)
    weights = 1 + np.exp(
        -compute_entropy((logits if weights_from is None else weights_from) / temperature)
    )
    confusion = p.T @ np.diag(len(p) * weights / weights.sum()) @ p
    confusion /= confusion.sum(1, keepdims=True)
    return (confusion.sum() - np.trace(confusion)) / len(confusion)


def compute_coral(source, target):
    difference = np.cov(np.float64(source).T) - np.cov(np.float64(target).T)
    return np.linalg.norm(difference) ** 2 / (4 * source.shape[1] ** 2)


def estimate_gradient(function, x, step=1e-6):
    """Return the gradient of `function` at `x` by central finite differences."""
    x = np.float64(x)
    perturbations = step * np.eye(x.size).reshape(-1, *x.shape)
    derivatives = [
        (function(x + delta) - function(x - delta)) / (2 * step) for delta in perturbations
    ]
    return np.reshape(derivatives, x.shape)
