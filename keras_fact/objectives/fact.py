"""Fourier-augmented co-teacher training."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_fact import losses, validation
from keras_fact.backend import Tensor
from keras_fact.layers import FourierAmplitudeMix, FourierRestyle
from keras_fact.objectives.objective import Objective, View
from keras_fact.ops.style import select_images


@keras.saving.register_keras_serializable(package="keras_fact")
class FACT(Objective):
    """Trains on restyled copies of the source images, to generalize to unseen domains.

    With x̂ the amplitude-mixed and restyled copy of x, the loss is
    `½·CE(x) + ½·CE(x̂) + weight·(KL(t(x) ‖ s(x̂)) + KL(t(x̂) ‖ s(x)))`, where s is the student and t
    the teacher. Amplitudes come from the step's source images, and its target images if it has any.
    For a regression, the mean squared difference replaces KL.

    Args:
        weight: β, the factor of the two KL terms. 0 trains on the mixed images without them.
        ramp: The fraction of the run over which the factor rises to `weight`.
        augmenter: The layer that makes x̂, in place of `FourierRestyle()`.
        temperature: Softens both predictions in the KL terms. At 1, the lagging teacher holds
            the student back.
        a2o: Whether the student on x̂ follows the teacher on x.
        o2a: Whether the student on x follows the teacher on x̂.
        both_views: Whether each network always runs on both x and x̂, as in the paper. Otherwise,
            in a step without a target, the student gets one at random and the teacher the other,
            which estimates the same loss in half the time. By default, true if you set
            `augmenter`, `a2o` or `o2a`.

    Example:

    >>> default, published = FACT(), FACT.from_paper()

    Reference: [Xu et al., 2021](https://arxiv.org/abs/2105.11120)
    """

    # An unseen domain has no statistics of its own, so the restyled copy must not have any either.
    shares_statistics = True
    supports_regression = True

    def __init__(
        self,
        weight: float = 2.0,
        *,
        ramp: float = 0.1,
        augmenter: keras.layers.Layer | None = None,
        temperature: float = 10.0,
        a2o: bool = True,
        o2a: bool = True,
        both_views: bool | None = None,
        name: str = "fact",
        **kwargs: Any,
    ) -> None:
        if both_views is None:
            both_views = augmenter is not None or not (a2o and o2a)
        if not (both_views or (a2o and o2a)):
            raise ValueError(
                f"`both_views=False` needs both terms. Omit it. Received: a2o={a2o}, o2a={o2a}"
            )
        augmenter = FourierRestyle(dtype="float32") if augmenter is None else augmenter
        super().__init__(weight, ramp=ramp, augmenter=augmenter, name=name, **kwargs)
        self.temperature = validation.check_number("temperature", temperature, low=1e-3)
        self.a2o = a2o
        self.o2a = o2a
        self.both_views, self.replaces_source = both_views, not both_views
        if self.replaces_source:
            self.generator = keras.random.SeedGenerator()

    @classmethod
    def from_paper(cls, value_range: Sequence[float] | None = (0, 255), **overrides: Any) -> Self:
        """Return the published objective: pairs of images mix their amplitudes, and nothing else.

        Args:
            value_range: The range of the pixels, to which each mix is clipped. Pass `None` for
                standardized pixels.
            **overrides: Arguments of `FACT`, such as `weight=0` for the paper's "mix only".
        """
        augmenter = FourierAmplitudeMix(value_range=value_range, paired=True, dtype="float32")
        return cls(**{"augmenter": augmenter, **overrides})

    def views(self, source: Tensor, target: Tensor | None) -> Sequence[View]:
        if target is not None and isinstance(self.augmenter, FourierAmplitudeMix):
            mixed = self.augment(source, references=ops.concatenate([source, target]))
        else:
            mixed = self.augment(source)
        student, teacher = [source, mixed], [source, mixed]
        if self.replaces_source and target is None:
            shape = ops.shape(source)[:1]
            is_mixed = keras.random.uniform(shape, dtype="float32", seed=self.generator) < 0.5
            student = [select_images(is_mixed, mixed, source)]
            teacher = [select_images(is_mixed, source, mixed)]
        views = [View(images, "source") for images in student]
        return views + [View(images, "source", teacher=True) for images in teacher if self.weight]

    def penalty(self, *log_probabilities: Tensor) -> Tensor:
        divergence = functools.partial(losses.softened_kl_divergence, temperature=self.temperature)
        return self._sum_divergences(divergence, log_probabilities)

    def regression_penalty(self, *values: Tensor) -> Tensor:
        return self._sum_divergences(losses.squared_error, values)

    def _sum_divergences(
        self, divergence: Callable[[Tensor, Tensor], Tensor], outputs: Sequence[Tensor]
    ) -> Tensor:
        """`divergence` takes the teacher's outputs, and then the student's."""
        zeros = ops.zeros_like(outputs[0][..., 0])
        if not self.weight:
            return zeros
        if len(outputs) == 2:
            student, teacher = outputs
            return 2 * divergence(teacher, student)
        original, mixed, teacher_original, teacher_mixed = outputs
        a2o = divergence(teacher_original, mixed) if self.a2o else zeros
        return a2o + (divergence(teacher_mixed, original) if self.o2a else zeros)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "temperature": self.temperature,
            "a2o": self.a2o,
            "o2a": self.o2a,
            "both_views": self.both_views,
        }
