"""Min-entropy consensus."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_fact import losses
from keras_fact.backend import Tensor
from keras_fact.layers import RandomAffineBlur, RandomWarpStyle
from keras_fact.objectives.objective import Objective, View


@keras.saving.register_keras_serializable(package="keras_fact")
class MEC(Objective):
    """Makes two views of each unlabeled target image agree on one confident class.

    The clean image gives a pseudo-label: its prediction, averaged with those of its five nearest
    neighbors among the last 2,048 target images, sharpened, and reweighted so that no class empties
    or dominates. The penalty is the cross-entropy of a strongly augmented copy against that label.
    `MEC.from_paper()` has the published loss instead.

    Args:
        weight: The penalty's factor in the loss.
        ramp: The fraction of the run over which the factor rises to `weight`.
        augmenter: The layer that perturbs target and source, in place of `RandomWarpStyle()`, or
            with `perturb_both` of `RandomAffineBlur()`.
        mean_teacher: Whether the teacher classifies the first view.
        augment_source: Whether the source images are perturbed too, with less warping and blur.
        perturb_both: Whether the first view is perturbed too. Neither is then more reliable, so
            the penalty is the paper's, `−½·max_y (log p(y | view 1) + log p(y | view 2))`.

    Example:

    >>> default, published = MEC(), MEC.from_paper()

    Reference: [Roy et al., 2019](https://arxiv.org/abs/1903.03215)
    """

    needs_target = True

    def __init__(
        self,
        weight: float = 1.0,
        *,
        ramp: float = 0.6,
        augmenter: keras.layers.Layer | None = None,
        mean_teacher: bool = False,
        augment_source: bool = True,
        perturb_both: bool = False,
        name: str = "mec",
        **kwargs: Any,
    ) -> None:
        if augmenter is None:
            augmenter = (RandomAffineBlur if perturb_both else RandomWarpStyle)(dtype="float32")
        super().__init__(weight, ramp=ramp, augmenter=augmenter, name=name, **kwargs)
        self.mean_teacher = mean_teacher
        self.augment_source = augment_source
        self.perturb_both = perturb_both
        self.needs_labels = not perturb_both

    @classmethod
    def from_paper(cls, **overrides: Any) -> Self:
        """Return the published objective. With `DomainWhitening` layers, this is DWT-MEC.

        Args:
            **overrides: Arguments of `MEC`, such as `mean_teacher=True` for DWT-MEC (MT).
        """
        augmenter = RandomAffineBlur(0.1, translation=0, sigma=(0.1, 0.1), dtype="float32")
        settings = {"weight": 0.1, "ramp": 0, "augment_source": False, "perturb_both": True}
        return cls(**{"augmenter": augmenter, **settings, **overrides})

    def prepare_source(self, source: Tensor) -> Tensor:
        return self.augment_weakly(source) if self.augment_source else source

    def views(self, source: Tensor, target: Tensor | None) -> Sequence[View]:
        first = self.augment(target) if self.perturb_both else target
        return [View(first, "target", self.mean_teacher), View(self.augment(target), "target")]

    def penalty(self, *log_probabilities: Tensor) -> Tensor:
        if self.perturb_both:
            return losses.min_entropy_consensus(*log_probabilities)
        labels, perturbed = log_probabilities
        return -ops.sum(ops.exp(labels) * perturbed, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "mean_teacher": self.mean_teacher,
            "augment_source": self.augment_source,
            "perturb_both": self.perturb_both,
        }
