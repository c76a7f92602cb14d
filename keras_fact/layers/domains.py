"""Read-only scopes that tell the layers of a classifier the domain of each row.

Layers read the scopes while a step is traced, so enter them inside the step, not around it.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from keras_fact.backend import Tensor
from keras_fact.ops.whitening import MomentTransform
from keras_fact.validation import check_choice

# The order of the slots in a layer's moving statistics.
DOMAINS = ("source", "target")
SOURCE_SLOT, TARGET_SLOT = range(len(DOMAINS))
# A layer whose source statistics have had fewer updates belongs to a new network.
TRAINED_UPDATE_COUNT = 100


class Slice(NamedTuple):
    """Consecutive rows of a training batch that are normalized together."""

    domain: str
    row_count: Tensor


class Statistics(NamedTuple):
    """A layer's mean, `(channels,)`, and covariance, `(groups, size, size)`."""

    mean: Tensor
    covariance: Tensor


class WhiteningHook(Protocol):
    """Observes and adjusts the whitening layers during one training step."""

    def record_source_inputs(self, layer: Any, inputs: Tensor) -> None:
        """Receive the layer's inputs for the first slice, as `(images, positions, channels)`."""

    def get_transform(self, layer: Any, domains: Sequence[str]) -> MomentTransform | None:
        """Return the change to the moments of slices from `domains`, if any."""


class TrainingScope(NamedTuple):
    """The layout of a training batch.

    Attributes:
        slices: Its parts, in order. Any rows after them are padding.
        updated_domains: The domains whose moving statistics it may update.
        hook: An observer of the whitening layers.
    """

    slices: Sequence[Slice]
    updated_domains: Sequence[str] = DOMAINS
    hook: WhiteningHook | None = None


class InferenceScope(NamedTuple):
    """The statistics that inference uses.

    Attributes:
        slot: The slot of the moving statistics. As a tensor, it can change after tracing.
        observer: Called with each layer, its `(1, images, positions, channels)` inputs and mask.
    """

    slot: Tensor = TARGET_SLOT
    observer: Callable[[Any, Tensor, Tensor], None] | None = None


_scope: ContextVar[TrainingScope | InferenceScope | None] = ContextVar("scope", default=None)


def get_slot(domain: str) -> int:
    return DOMAINS.index(check_choice("domain", domain, DOMAINS))


def get_scope() -> TrainingScope | InferenceScope:
    return _scope.get() or InferenceScope()


@contextlib.contextmanager
def use_scope(scope: TrainingScope | InferenceScope) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)
