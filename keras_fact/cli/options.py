"""The values of the flags."""

import dataclasses
import re
import shlex
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Self

from absl import flags

from keras_fact_launcher import FLAGS

_REPEATABLE = ("source", "target", "support_set")


@dataclasses.dataclass(frozen=True)
class Options:
    """A command, and the values of its flags."""

    command: str
    source: Sequence[str] = ()
    target: str | None = None
    support_set: str | None = None
    class_prior: Sequence[str] | None = None
    output: str | None = None
    model: str | None = None
    task: str | None = None
    image_size: str | None = None
    steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    methods: Sequence[str] | None = None
    class_names: Sequence[str] | None = None
    scale: float | list[float] | None = None
    offset: float | list[float] | None = None
    bit_depth: int | None = None
    from_logits: bool | None = None
    root: str | None = None
    labelled: bool = True
    overwrite: bool = False
    seed: int = 0
    site: str | None = None
    foundation_model: str | None = None
    min_accuracy: float | None = None
    review_count: int | None = None
    exit_code: bool = False
    verbose: bool = False

    @classmethod
    def from_flags(cls, command: str) -> Self:
        """Return the flags, without `--target` and `--support_set`, which `split_sites` adds."""
        values: dict[str, Any] = {flag.name: flag.value for flag in FLAGS}
        # absl keeps the last value of a repeated flag.
        if repeated := [x for x in values if x not in _REPEATABLE and flags.FLAGS[x].present > 1]:
            raise ValueError(
                f"--{repeated[0]} is given more than once, and may not repeat. Pass one "
                "value, or run the command once for each."
            )
        values |= {name: _parse_numbers(name, values[name]) for name in ("scale", "offset")}
        del values["target"], values["support_set"]
        return cls(command, **values)

    @property
    def requests_gradient_steps(self) -> bool:
        return bool(self.methods) or self.steps is not None or self.learning_rate is not None

    def format_command(self) -> str:
        """Return a shell command with the flags that differ from their defaults."""

        def format_flag(name: str, value: Any) -> list[str]:
            if isinstance(value, bool):
                return [f"--{'' if value else 'no'}{name}"]
            items = list(map(str, value if isinstance(value, list | tuple) else [value]))
            if name in _REPEATABLE:
                return [f"--{name}={item}" for item in items]
            # List flags are parsed as one row of a CSV file.
            is_list = isinstance(value, list | tuple)
            cells = ('"' + x.replace('"', '""') + '"' if is_list and "," in x else x for x in items)
            return [f"--{name}={','.join(cells)}"]

        values = ((flag.name, getattr(self, flag.name), flag.default) for flag in FLAGS)
        words = [
            word
            for name, value, default in values
            if value not in (None, default)
            for word in format_flag(name, value)
        ]
        return shlex.join(["keras-fact", self.command, *words])

    def require_flags(self, *names: str) -> None:
        if missing := [f"--{name}" for name in names if not getattr(self, name)]:
            raise ValueError(f"`{self.command}` needs {' and '.join(missing)}. See --help.")

    def parse_image_size(self) -> tuple[int, int] | None:
        if self.image_size is None:
            return None
        match = re.fullmatch(r"\s*([1-9]\d*)(?:\s*[xX×]\s*([1-9]\d*))?\s*", self.image_size)
        if not match:
            raise ValueError(
                f"Write --image_size as in 112 or 96x128. Received: {self.image_size!r}"
            )
        return int(match[1]), int(match[2] or match[1])

    def parse_class_prior(self) -> dict[str, float] | list[float] | None:
        """Return the proportions by class name or, if none has a name, in class order."""
        if self.class_prior is None:
            return None
        parts = [text.rpartition("=") for text in self.class_prior]
        names = [name.strip() for name, _, _ in parts]
        try:
            values = [float(Fraction(value.strip().removesuffix("%"))) for _, _, value in parts]
        except (ValueError, ZeroDivisionError):
            values = []
        if values and not any(names):
            return values
        if values and all(names) and len(set(names)) == len(names):
            return dict(zip(names, values, strict=True))
        raise ValueError(
            "Write --class_prior as in cat=0.8,dog=0.2, with each class once, or as one number for "
            f"each class. Received: {','.join(self.class_prior)}"
        )


def translate_arguments(message: str) -> str:
    """Rewrite the Python arguments that `message` names as the corresponding flags."""
    message = message.replace("`backup_dir`", "--output, or pass --overwrite")
    names = "|".join(flag.name for flag in FLAGS)
    message = re.sub(rf"`({names})=False`", r"--no\1", message)
    return re.sub(rf"`({names})(?:=True|(=[^`]*))?`", r"--\1\2", message)


def _parse_numbers(name: str, texts: list[str] | None) -> float | list[float] | None:
    if texts is None:
        return None
    try:
        fractions = [[Fraction(part) for part in text.split("/", 1)] for text in texts]
        numbers = [float(x[0] / x[1] if len(x) == 2 else x[0]) for x in fractions]
    except (ValueError, ZeroDivisionError):
        numbers = []
    if len(numbers) not in (1, 3):
        raise ValueError(
            f"--{name} must be one number or three, as in 0.5 or 1/255. Received: {','.join(texts)}"
        )
    return numbers[0] if len(numbers) == 1 else numbers
