"""The library's log as one progress display or, if it is redirected, as a few plain lines."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from rich import progress
from rich.console import Console

from keras_fact.backend.progress import LOGGER


class _ProgressHandler(logging.Handler):
    """Shows each stage in `display`. Without one, it prints the stages that have a length."""

    def __init__(self, display: progress.Progress | None) -> None:
        super().__init__()
        self._display = display

    def emit(self, record: logging.LogRecord) -> None:
        display, fields = self._display, vars(record)
        if display and "total" in fields:
            for task_id in display.task_ids:
                display.remove_task(task_id)
            display.add_task(record.getMessage(), total=fields["total"])
        elif display and "advance" in fields:
            for task_id in display.task_ids:
                display.advance(task_id, fields["advance"])
        elif "advance" not in fields and fields.get("total", True):
            print(record.getMessage(), flush=True)


@contextlib.contextmanager
def display_progress(is_verbose: bool) -> Iterator[None]:
    """With `is_verbose`, Keras shows its own progress, and TensorFlow its warnings."""
    logging.getLogger().setLevel(logging.WARNING)
    logging.getLogger("tensorflow").setLevel(logging.INFO if is_verbose else logging.ERROR)
    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    is_shown = sys.stderr.isatty() and not is_verbose
    LOGGER.addHandler(handler := _ProgressHandler(display if is_shown else None))
    LOGGER.setLevel(logging.DEBUG)
    LOGGER.propagate = False
    try:
        with display if is_shown else contextlib.nullcontext():
            yield
    finally:
        LOGGER.removeHandler(handler)
