"""Forward passes over a step's views, in as few calls of the classifier as possible."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
from keras import ops

from keras_fact.backend import Tensor, concatenate_rows, distribution, keras_internals, split_rows
from keras_fact.layers import domains
from keras_fact.models import suppress_losses
from keras_fact.models.features import pool_features
from keras_fact.objectives.views import View, ViewOutputs

# On smaller images, the overhead of a second call exceeds the backward pass that it saves.
_MIN_SEPARATE_SIZE = 512

ViewKey = tuple[int, str, bool]


def get_view_key(view: View) -> ViewKey:
    return id(view.images), view.domain, view.teacher


class ForwardPass(NamedTuple):
    """How one step calls one network.

    Attributes:
        function: Returns the outputs in training mode, and then any features.
        hook: An observer of the whitening layers.
        shares_statistics: Whether those layers treat all views as one source batch.
    """

    function: Callable[[Tensor], list[Tensor]]
    hook: domains.WhiteningHook | None
    shares_statistics: bool

    def run_jointly(
        self, views: Sequence[View], updated_domains: Sequence[str] = domains.DOMAINS
    ) -> dict[ViewKey, ViewOutputs]:
        """Run `views` in one call, which may update the statistics of `updated_domains`."""
        slices = [domains.Slice(view.domain, ops.shape(view.images)[0]) for view in views]
        sizes = [part.row_count for part in slices]
        if self.shares_statistics:
            slices = [domains.Slice("source", sum(sizes))]
        parts = [view.images for view in views]
        if distribution.get_replica_count() > 1 and parts[0].shape[0] is None:
            # oneDNN's convolution gradient fails on the empty batch that a replica can get, so add
            # a row. An `ops.pad` would be fused into the convolution, which ignores it.
            sizes.append(ops.cast(ops.equal(sum(sizes), 0), "int32"))
            parts.append(ops.zeros((sizes[-1], *ops.shape(parts[0])[1:]), parts[0].dtype))
        with domains.use_scope(domains.TrainingScope(slices, updated_domains, self.hook)):
            results = self.function(concatenate_rows(parts))
        outputs = keras_internals.map_with_cached_logits(lambda x: split_rows(x, sizes), results[0])
        features = split_rows(pool_features(results[-1]), sizes)
        return dict(
            zip(map(get_view_key, views), map(ViewOutputs, outputs, features), strict=False)
        )

    def run_student(
        self, student: keras.Model, views: Sequence[View], differentiated: Sequence[View]
    ) -> dict[ViewKey, ViewOutputs]:
        """Like `run_jointly`, but run a first target view that needs no gradient separately."""
        first = next((view for view in views if view.domain == "target"), None)
        is_constant = first and get_view_key(first) not in map(get_view_key, differentiated)
        if not (first and is_constant and _can_run_separately(student, first)):
            return self.run_jointly(views)
        with suppress_losses(student):
            results = self.run_jointly([first], ["target"])
        return self.run_jointly([x for x in views if x is not first], ["source"]) | results


def _can_run_separately(model: keras.Model, view: View) -> bool:
    """Return whether a separate call saves time on `view`, and gives it the same outputs."""
    shape = tuple(view.images.shape[1:])
    is_large = None in shape or math.prod(shape) >= _MIN_SEPARATE_SIZE
    norms = [
        x
        for x in keras_internals.flatten_layers(model)
        if isinstance(x, keras.layers.BatchNormalization)
    ]
    return is_large and not any(norm.trainable for norm in norms)
