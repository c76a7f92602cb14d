"""What the user should do next. Only labels can support "deploy"."""

import enum

import numpy as np
from scipy import stats

from keras_fact.selection.estimates import AccuracyEstimate

_SIGNIFICANCE_LEVEL = 0.05
# With fewer labels, even a gain on every one has a chance above that level.
_MIN_LABEL_COUNT = 5


class Verdict(enum.StrEnum):
    DEPLOY = "deploy"
    KEEP = "keep"
    LABEL_MORE = "label more"
    NOT_GOOD_ENOUGH = "not good enough"


def decide_verdict(
    gains: np.ndarray | None, estimate: AccuracyEstimate | None, min_accuracy: float | None
) -> tuple[Verdict, str]:
    """Return the verdict on a model that labels have scored, and a sentence that explains it.

    Args:
        gains: Its score on each label, minus that of the model that it would replace. `None` if it
            is the model in use.
        estimate: Its accuracy, if it has one.
        min_accuracy: The accuracy that it must reach, if any.
    """
    if estimate and min_accuracy is not None and estimate.high < min_accuracy:
        return Verdict.NOT_GOOD_ENOUGH, f"The accuracy is below {min_accuracy:.0%}."
    if estimate and min_accuracy is not None and estimate.low < min_accuracy:
        return Verdict.LABEL_MORE, f"The accuracy may be below or above {min_accuracy:.0%}."
    if gains is None:
        return Verdict.KEEP, "Nothing shows that another model is needed."
    critical_value = stats.t.isf(_SIGNIFICANCE_LEVEL, max(len(gains) - 1, 1))
    if len(gains) >= _MIN_LABEL_COUNT and gains.mean() > critical_value * stats.sem(gains):
        return Verdict.DEPLOY, "The labels show a gain that is unlikely to be chance."
    return Verdict.LABEL_MORE, "On so few labels, the gain could be chance."
