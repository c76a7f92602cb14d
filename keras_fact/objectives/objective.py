"""The contract between a method and the trainer."""

from collections.abc import Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_fact import validation
from keras_fact.backend import Tensor, to_full_precision
from keras_fact.layers import RandomAffineBlur
from keras_fact.layers.image_augmenter import ImageAugmenter
from keras_fact.models import OutputSpec
from keras_fact.objectives.pseudo_labels import PseudoLabeler
from keras_fact.objectives.views import StepContext, View, ViewOutputs

_WEAK_WARP = 0.35


class Objective(keras.layers.Layer):
    """A training method: the views that it needs, and a penalty on their predictions.

    To add a method, implement `views` and `penalty`. The trainer runs the student and the teacher
    on the views of all objectives, and adds the mean penalties to the loss. To own state, create
    weights in `build_state`, and assign to the non-trainable ones in `penalty`. The trainer saves
    them, averages them over replicas, and rolls them back when it skips a step.

    Args:
        weight: The penalty's factor in the loss.
        ramp: The fraction of the run over which the factor rises to `weight`, along
            `exp(−5·(1 − u)²)`. 0 starts at full weight.
        augmenter: The layer that `augment` applies.

    Attributes:
        needs_target: Whether the penalty is on unlabeled target rows. If not, it is on the labeled
            rows, and takes their sample weights.
        needs_source: Whether batches must have source images.
        needs_features: Whether `penalty` gets each view's features, as `(rows, width)`, in place of
            its predictions. They are the inputs of the classifier's last layer that has a kernel.
        needs_labels: Whether `penalty` gets the logarithm of MEC's pseudo-labels in place of the
            first view's predictions. That view must be of the target.
        shares_statistics: Whether `DomainWhitening` treats all views as one batch in a step without
            a target.
        replaces_source: Whether the method's source views are learned in place of the unaugmented
            images, and not beside them.
        supports_regression: Whether the method has a `regression_penalty`.

    Example:

    >>> class LeastConfidence(Objective):
    ...     needs_target = True
    ...
    ...     def views(self, source, target):
    ...         return [View(target, "target")]
    ...
    ...     def penalty(self, log_p):
    ...         return 1 - ops.exp(ops.max(log_p, axis=-1))
    """

    needs_target = needs_features = needs_labels = shares_statistics = False
    replaces_source = supports_regression = False
    needs_source = True
    pseudo_labeler: PseudoLabeler

    def __init__(
        self,
        weight: float = 1.0,
        *,
        ramp: float = 0.0,
        augmenter: keras.layers.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not (augmenter is None or isinstance(augmenter, keras.layers.Layer)):
            raise TypeError(
                "`augmenter` must be a Keras layer; wrap a function in `keras.layers.Lambda`. "
                f"Received: augmenter={augmenter!r}"
            )
        self.weight = validation.check_number("weight", weight)
        self.ramp = validation.check_number("ramp", ramp, high=1)
        self.augmenter = augmenter
        self.built = True

    def views(self, source: Tensor, target: Tensor | None) -> Sequence[View]:
        """Return the views to classify. Views of the same tensor object are computed once."""
        raise NotImplementedError

    def penalty(self, *log_probabilities: Tensor) -> Tensor:
        """Return a penalty for each row, from each view's log-probabilities, in `views`' order.

        Classes are on the last axis. Sigmoid outputs arrive as `(rows, outputs, 2)`. Per-pixel
        outputs have their spatial axes after the rows, and all views of a domain are aligned.
        """
        raise NotImplementedError

    def regression_penalty(self, *values: Tensor) -> Tensor:
        """Replaces `penalty` for a regression. It gets each view's `(rows, ..., outputs)`."""
        raise NotImplementedError

    def build_state(self, output_count: int, feature_width: int) -> None:
        """Create the weights for a classifier of these sizes. An override calls this too."""
        if self.needs_labels:
            if hasattr(self, "pseudo_labeler"):  # From another trainer.
                del self.pseudo_labeler
            self.pseudo_labeler = PseudoLabeler(output_count, feature_width)

    def prepare_source(self, source: Tensor) -> Tensor:
        """Return the source images from which the whole step, and every objective, starts."""
        return source

    def prepare_penalty_inputs(
        self, views: Sequence[ViewOutputs], step: StepContext
    ) -> list[Tensor]:
        """Return the arguments of `penalty`, from the results of this objective's `views`."""
        spec = step.output_spec
        convert = spec.to_values if spec.task == "regression" else spec.to_log_probabilities
        inputs = [x.features if self.needs_features else convert(x.outputs) for x in views]
        if self.needs_labels:
            inputs[0] = self.pseudo_labeler.compute_log_labels(views[0], step)
        return inputs

    def compute_penalty(self, inputs: Sequence[Tensor], spec: OutputSpec) -> Tensor:
        has_values = spec.task == "regression" and not self.needs_features
        return (self.regression_penalty if has_values else self.penalty)(*inputs)

    def check_outputs(self, spec: OutputSpec) -> None:
        """Raise if the method cannot train a model with such outputs."""
        name = type(self).__name__
        if self.needs_features and not self.needs_labels:
            return
        if spec.task != "regression":
            spec.check_classification(name, per_pixel=True)
        elif not self.supports_regression:
            raise ValueError(
                f"{name} needs class scores, but the model's loss is a regression loss. For a "
                "regression, use `FACT`, `SelfEnsembling`, `CORAL` or `DANN`."
            )

    def augment(self, images: Tensor, **kwargs: Any) -> Tensor:
        """Return `images` after a new random draw of the augmenter, if there is one."""
        if self.augmenter is None:
            return images
        if isinstance(self.augmenter, ImageAugmenter) and len(images.shape) != 4:
            raise ValueError(
                f"{type(self).__name__} needs batches of images with a channel axis. Add one to "
                "gray images with `x[..., None]`, or pass an `augmenter` that suits your data. "
                f"Received: batches of shape {tuple(images.shape)}"
            )
        return to_full_precision(self.augmenter(images, training=True, **kwargs))

    def augment_weakly(self, images: Tensor) -> Tensor:
        """Like `augment`, with about a third of the warp and blur, which suits labeled images."""
        is_warp = isinstance(self.augmenter, RandomAffineBlur)
        return self.augment(images, **{"warp": _WEAK_WARP} if is_warp else {})

    def compute_weight(self, progress: Tensor) -> Tensor:
        """Return the penalty's factor once the fraction `progress` of the run has passed."""
        if self.ramp == 0:
            return self.weight
        return self.weight * ops.exp(-5 * ops.square(1 - ops.minimum(progress / self.ramp, 1)))

    def get_config(self) -> dict[str, Any]:
        config = super().get_config() | {"weight": self.weight, "ramp": self.ramp}
        if self.augmenter is not None:
            config["augmenter"] = keras.saving.serialize_keras_object(self.augmenter)
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if "augmenter" in config:
            config = config | {
                "augmenter": keras.saving.deserialize_keras_object(config["augmenter"])
            }
        return cls(**config)
