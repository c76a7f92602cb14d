"""Argument checks, with errors that name the argument, the rule and the value received."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from numbers import Integral, Real
from typing import Any

import keras


def check_number(name: str, value: float, low: float = 0.0, high: float = math.inf) -> float:
    """Return `value` as a float, if it is in `[low, high]`."""
    if not (isinstance(value, Real) and low <= value <= high):
        rule = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"`{name}` must be a number {rule}. Received: {name}={value!r}")
    return float(value)


def check_positive_integer(name: str, value: int) -> int:
    """Return `value` as an int, if it is an integer above zero."""
    if not (isinstance(value, Integral) and value > 0):
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")
    return int(value)


def check_interval(
    name: str, value: float | Sequence[float], low: float = 0.0, high: float = math.inf
) -> tuple[float, float]:
    """Return `value` as an ordered pair inside `[low, high]`. A scalar `v` means `(0, v)`."""
    values = value if isinstance(value, Sequence) else (0.0, value)
    bounds = [check_number(name, bound, low, high) for bound in values]
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise ValueError(f"`{name}` must be a pair `(min, max)`. Received: {name}={value!r}")
    return bounds[0], bounds[1]


def check_choice[T](name: str, value: T, choices: Sequence[T]) -> T:
    """Return `value`, if it is one of `choices`."""
    if value not in choices:
        allowed = " or ".join(map(repr, choices)).replace("'", '"')
        raise ValueError(f"`{name}` must be {allowed}. Received: {name}={value!r}")
    return value


def check_data_format(data_format: str | None) -> str:
    """Return `data_format`, or Keras's default for `None`."""
    data_format = data_format or keras.config.image_data_format()
    return check_choice("data_format", data_format, ("channels_last", "channels_first"))


def check_class_names(class_names: Any) -> list[str] | None:
    """Return the names in index order, from a sequence, `{index: name}` or `{name: index}`."""
    if class_names is None:
        return None
    if isinstance(class_names, str | bytes | Set):
        raise TypeError(
            "`class_names` must be a list in index order, or a dict between names and indices. "
            f"Received: class_names={class_names!r}"
        )
    if isinstance(class_names, Mapping):
        class_names = _order_by_index(class_names)
    names = [name.decode() if isinstance(name, bytes) else str(name) for name in class_names]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"`class_names` must be unique. Received more than once: {duplicates}")
    return names


def _order_by_index(mapping: Mapping[Any, Any]) -> list[Any]:
    indices = [str(index) for index in range(len(mapping))]
    # JSON turns integer keys into strings.
    by_key = {str(key): value for key, value in mapping.items()}
    by_value = {str(value): key for key, value in mapping.items() if isinstance(value, Integral)}
    for names in by_value, by_key:
        if set(names) == set(indices):
            return [names[index] for index in indices]
    raise ValueError(
        f"A `class_names` dict must hold each index from 0 to {len(mapping) - 1} once, as keys or "
        f"as values. Received: class_names={mapping!r}"
    )


def check_image_size(name: str, value: Any) -> tuple[int, int]:
    """Return `(height, width)`, from that pair or from one number for both."""
    sizes = list(value) if isinstance(value, Sequence) else [value] * 2
    if len(sizes) != 2:
        raise ValueError(f"`{name}` must be `(height, width)`. Received: {value!r}")
    return check_positive_integer(name, sizes[0]), check_positive_integer(name, sizes[1])
