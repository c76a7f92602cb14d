"""A model's accuracy on images that have no labels, or only a few."""

from typing import Any

import keras
import numpy as np

from keras_fact.adaptation.candidate import UNCHANGED, Candidate
from keras_fact.adaptation.candidates import generate_baseline
from keras_fact.adaptation.candidates.self_training import generate_self_trained
from keras_fact.adaptation.candidates.statistics import generate_with_target_statistics
from keras_fact.adaptation.pipeline import generate_candidates
from keras_fact.adaptation.problem import create_problem
from keras_fact.adaptation.tasks.classification import Classification
from keras_fact.data import inputs
from keras_fact.evaluation.shift import SIGNIFICANCE_LEVEL, detect_shift
from keras_fact.scoring.metrics import score_model
from keras_fact.selection import AccuracyEstimate, estimates

# With fewer images in either domain, the test could miss a shift that matters.
_MIN_TESTED_IMAGE_COUNT = 100
# The candidates that need no source.
_GENERATORS = generate_baseline, generate_with_target_statistics, generate_self_trained


def estimate_accuracy(
    model: keras.Model,
    images: Any,
    validation_data: Any = None,
    *,
    support_set: Any = None,
    foundation_model: str | keras.Model | None = None,
    from_logits: bool | None = None,
    steps: int | None = None,
    verbose: int = 0,
) -> AccuracyEstimate:
    """Estimate the accuracy of `model` on `images`, with a 90% interval.

    Confidence is a poor guide under a domain shift. This trains the candidates of `adapt`, and so
    takes as long, and measures how far they agree with `model`. That agreement is the
    estimate. Its interval covers nine in ten errors on [benchmarks](results.md#label-shift), and
    is often too wide to use.

    With a `support_set`, nothing is trained, and the interval is a statistical one.

    Args:
        model: A built Sequential or Functional classifier, or a `Trainer`. It is not modified.
        images: At least 16 images, as `adapt` takes them. Labels are ignored.
        validation_data: Labeled source images that the model was not trained on. If both sets have
            100 images and `detect_shift` finds no shift, its accuracy is the estimate.
        support_set: A uniform random sample of `images`, such as `select_review_indices`
            gives, as `(images, labels)` or a dataset. Labels that `model` has learned are left out.
        foundation_model: As in `compare`. If it is reliable, the agreement is with its labels.
        from_logits: Whether the model returns logits, if neither its last layer nor its loss says.
        steps: As in `adapt`, like `verbose`.

    Returns:
        A `value`, and the `low` and `high` ends of the interval, each from 0 to 1.

    Example:

    >>> stack = [keras.Input((4, 4, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    >>> model = keras.Sequential(stack)
    >>> x = np.random.rand(40, 4, 4, 1)
    >>> labels = model.predict(x[:20], verbose=0).argmax(axis=1)
    >>> [round(x, 2) for x in estimate_accuracy(model, x, support_set=(x[:20], labels))]
    [1.0, 0.88, 1.0]
    """
    if validation_data is not None and not inputs.has_labels(validation_data):
        raise ValueError("`validation_data` needs labels. Pass `(images, labels)`, or omit it.")
    arguments: dict[str, Any] = {"from_logits": from_logits, "steps": steps, "verbose": verbose}
    arguments["foundation_model"] = foundation_model
    source = None if foundation_model is None else validation_data
    problem = create_problem(model, source, images, support_set=support_set, **arguments)
    if not isinstance(task := problem.task, Classification):
        raise ValueError("An accuracy needs one class per image. For masks or values, use `adapt`.")
    if task.support:
        return task.estimate_accuracies({UNCHANGED: Candidate(UNCHANGED, task.model)})[UNCHANGED]
    if validation_data is not None and len(task.target_sample) >= _MIN_TESTED_IMAGE_COUNT:
        score = score_model(model, validation_data, from_logits)
        if (count := score.image_counts.sum()) >= _MIN_TESTED_IMAGE_COUNT:
            shift = detect_shift(
                model, validation_data, task.target_sample, from_logits=from_logits
            )
            if shift.p_value > SIGNIFICANCE_LEVEL:
                is_correct = np.arange(count) < score.correct_counts.sum()
                return estimates.estimate_with_labels(is_correct, np.ones(count))
    agreements = task.estimate_accuracies(generate_candidates(problem, _GENERATORS))
    if UNCHANGED not in agreements:
        raise ValueError(
            "Without labels, an estimate needs a model that can be adapted: one with trainable "
            "weights and `steps` above 0, or with batch normalization. Pass a `support_set`."
        )
    return agreements[UNCHANGED]
