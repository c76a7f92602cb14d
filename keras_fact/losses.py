"""The papers' losses, as pure functions that compute in at least float32.

Log-probabilities are valid logits.
"""

from keras import ops

from keras_fact.backend import Tensor, get_row_count, to_full_precision
from keras_fact.ops.whitening import AllReduce

__all__ = [
    "class_confusion",
    "covariance_distance",
    "cross_entropy_dice",
    "entropy",
    "min_entropy_consensus",
    "softened_kl_divergence",
    "squared_difference",
    "squared_error",
]


def entropy(logits: Tensor) -> Tensor:
    """Compute `−Σ_y p(y)·log p(y)`.

    Args:
        logits: `(..., classes)`.

    Returns:
        A tensor of shape `(...)`.

    Example:

    >>> round(float(entropy([0.0, 0.0])), 3)
    0.693
    """
    log_p = _compute_log_softmax(logits)
    return -ops.sum(ops.exp(log_p) * log_p, axis=-1)


def min_entropy_consensus(first_logits: Tensor, second_logits: Tensor) -> Tensor:
    """Compute `−½·max_y (log p(y | view 1) + log p(y | view 2))` (Roy et al., 2019).

    Args:
        first_logits: `(..., classes)`, like `second_logits`.

    Returns:
        A tensor of shape `(...)`.

    Example:

    >>> round(float(min_entropy_consensus([9.0, 0.0], [0.0, 9.0])), 1)
    4.5
    """
    log_products = _compute_log_softmax(first_logits) + _compute_log_softmax(second_logits)
    return -0.5 * ops.max(log_products, axis=-1)


def softened_kl_divergence(
    teacher_logits: Tensor, student_logits: Tensor, temperature: float = 10.0
) -> Tensor:
    """Compute `KL(teacher ‖ student)` at a temperature, with no T² factor (Xu et al., 2021).

    Args:
        teacher_logits: `(..., classes)`, like `student_logits`. No gradient flows to them.
        temperature: The divisor of both logits.

    Returns:
        A tensor of shape `(...)`.

    Example:

    >>> round(float(softened_kl_divergence([10.0, 0.0], [0.0, 10.0])), 3)
    0.462
    """
    log_teacher = ops.stop_gradient(_compute_log_softmax(teacher_logits, temperature))
    log_student = _compute_log_softmax(student_logits, temperature)
    return ops.sum(ops.exp(log_teacher) * (log_teacher - log_student), axis=-1)


def squared_difference(teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
    """Compute the mean of `(teacher − student)²` over class probabilities (French et al., 2018).

    Args:
        teacher_logits: `(..., classes)`, like `student_logits`. No gradient flows to them.

    Returns:
        A tensor of shape `(...)`.

    Example:

    >>> round(float(squared_difference([99.0, 0.0], [0.0, 0.0])), 3)
    0.25
    """
    return squared_error(
        *(ops.exp(_compute_log_softmax(x)) for x in (teacher_logits, student_logits))
    )


def squared_error(teacher_values: Tensor, student_values: Tensor) -> Tensor:
    """Compute the mean of `(teacher − student)²`, the consistency loss of a regression.

    Args:
        teacher_values: `(..., outputs)`, like `student_values`. No gradient flows to them.

    Returns:
        A tensor of shape `(...)`.

    Example:

    >>> float(squared_error([3.0, 0.0], [0.0, 1.0]))
    5.0
    """
    teacher = ops.stop_gradient(to_full_precision(teacher_values))
    return ops.mean(ops.square(teacher - to_full_precision(student_values)), axis=-1)


def class_confusion(
    logits: Tensor, temperature: float = 2.5, all_reduce: AllReduce = lambda sums: sums
) -> Tensor:
    """Compute the mean off-diagonal mass of the class correlation matrix (Jin et al., 2020).

    Each row has the weight `1 + exp(−entropy)`, and each class's correlations sum to 1.

    Args:
        logits: `(rows, ..., classes)`.
        temperature: The divisor of the logits.
        all_reduce: Sums tensors over the devices that hold other rows of the batch.

    Returns:
        A tensor of shape `(...)`, for the whole batch.

    Example:

    >>> round(float(class_confusion([[0.0, 0.0]])), 3)
    0.5
    """
    log_p = _compute_log_softmax(logits, temperature)
    p, weights = ops.exp(log_p), ops.stop_gradient(1 + ops.exp(-entropy(log_p)))[..., None]
    diagonal, row_sums = all_reduce(
        (ops.sum(weights * p * p, axis=0), ops.sum(weights * p, axis=0))
    )
    return 1 - ops.mean(diagonal / ops.maximum(row_sums, 1e-12), axis=-1)


def covariance_distance(
    source_features: Tensor, target_features: Tensor, all_reduce: AllReduce = lambda sums: sums
) -> Tensor:
    """Compute `‖C_source − C_target‖² / (4·width²)` (Sun and Saenko, 2016).

    Args:
        source_features: `(rows, width)`, like `target_features`.
        all_reduce: Sums tensors over the devices that hold other rows of the batch.

    Returns:
        A scalar, for the whole batch.

    Example:

    >>> float(covariance_distance([[0.0], [2.0]], [[5.0], [5.0]]))
    1.0
    """

    def compute_covariance(features: Tensor) -> Tensor:
        x = to_full_precision(features)
        sums, row_count = all_reduce((ops.sum(x, axis=0), get_row_count(x, ops.dtype(x))))
        centered = x - sums / ops.maximum(row_count, 1)
        products = all_reduce(ops.matmul(ops.transpose(centered), centered))
        return products / ops.maximum(row_count - 1, 1)

    difference = compute_covariance(source_features) - compute_covariance(target_features)
    return ops.mean(ops.square(difference)) / 4


def cross_entropy_dice(masks: Tensor, logits: Tensor) -> Tensor:
    """Compute the mean cross-entropy plus one minus the mean soft Dice (Milletari et al., 2016).

    Dice pools the batch and weights all classes equally, so a rare foreground is not lost.

    Args:
        masks: `(rows, height, width)` class indices. A negative one is ignored.
        logits: `(rows, height, width, classes)`.

    Returns:
        A scalar, for the whole batch.

    Example:

    >>> round(float(cross_entropy_dice([[[0, 1, -1]]], [[[[99.0, 0], [0, 99], [0, 0]]]])), 3)
    0.0
    """
    log_p = _compute_log_softmax(logits)
    log_p = ops.reshape(log_p, (-1, class_count := log_p.shape[-1]))
    indices = ops.reshape(ops.cast(masks, "int32"), (-1, 1))
    labels = ops.cast(ops.equal(indices, ops.arange(class_count, dtype="int32")), log_p.dtype)
    p = ops.exp(log_p) * ops.cast(indices >= 0, log_p.dtype)
    dice = (2 * ops.sum(p * labels, axis=0) + 1) / (ops.sum(p + labels, axis=0) + 1)
    return -ops.sum(labels * log_p) / ops.maximum(ops.sum(labels), 1) + 1 - ops.mean(dice)


def _compute_log_softmax(logits: Tensor, temperature: float = 1.0) -> Tensor:
    return ops.log_softmax(to_full_precision(logits) / temperature, axis=-1)
