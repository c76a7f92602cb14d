"""The values that a trainer and its objectives exchange in each step."""

from typing import NamedTuple

from keras_fact.backend import Tensor
from keras_fact.models import OutputSpec


class View(NamedTuple):
    """A batch of images that an objective needs classified.

    Args:
        images: The step's source or target images, or an augmented copy in the same row order.
        domain: `"source"` or `"target"`: whose statistics normalize the images.
        teacher: Whether the teacher classifies them, in place of the student.
        labeled: Whether the student also learns the batch's labels on them. By default, it does
            on source views.

    Example:

    >>> View(np.zeros((8, 28, 28, 1)), "target", teacher=True).is_supervised
    False
    """

    images: Tensor
    domain: str
    teacher: bool = False
    labeled: bool | None = None

    @property
    def is_supervised(self) -> bool:
        is_labeled = self.domain == "source" if self.labeled is None else self.labeled
        return is_labeled and not self.teacher


class ViewOutputs(NamedTuple):
    """A view's outputs, and its `(rows, width)` features. Those may be the outputs themselves."""

    outputs: Tensor
    features: Tensor


class StepContext(NamedTuple):
    """What an objective can read about the current step.

    Attributes:
        output_spec: What the classifier's outputs mean.
        progress: The fraction of the run that has passed.
        labeled_outputs: The student's outputs for the first labeled view.
        class_prior: The target's estimated class prior, or `None` to assume the source's.
    """

    output_spec: OutputSpec
    progress: Tensor
    labeled_outputs: Tensor
    class_prior: Tensor
