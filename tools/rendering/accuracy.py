"""The tables of `tools.reproduce`."""

from collections.abc import Callable, Sequence
from statistics import mean

from tools.records import Record
from tools.rendering.markdown import MISSING, format_table, format_task, group_records


def format_scores(runs: Sequence[Record], metric: str = "accuracy") -> str:
    """Return each seed's `metric`, in seed order, and any mean loss in brackets."""
    scores = "/".join(f"{run[metric]:.1f}" for run in sorted(runs, key=lambda run: run["seed"]))
    losses = [run["loss"] for run in runs if "loss" in run]
    return f"{scores} ({mean(losses):.2f})" if losses else scores or MISSING


def render_pairs(records: Sequence[Record], metric: str = "accuracy") -> str:
    def format_cell(runs: Sequence[Record]) -> str:
        summary = f"**{mean(run[metric] for run in runs):.1f}**: " if len(runs) > 1 else ""
        return summary + format_scores(runs, metric)

    return format_table(*_create_grid(records, "Task", format_cell))


def render_left_out(records: Sequence[Record]) -> str:
    header, rows = _create_grid(records, "Left out", format_scores)
    # A mean over some of the domains would not be comparable with the other columns.
    means = [
        f"**{mean(run['accuracy'] for run in runs):.1f}**"
        if len(group_records(runs, "task")) == len(rows)
        else MISSING
        for runs in group_records(records, "method").values()
    ]
    return format_table(header, [*rows, ["mean", *means]])


def render_ablations(records: Sequence[Record]) -> str:
    rows = [
        [method, "yes" if runs[0]["uses_target"] else "no", format_scores(runs)]
        for method, runs in group_records(records, "method").items()
    ]
    return format_table(["Method", "Sees the target", "Accuracy"], rows)


def render_phase_edges(records: Sequence[Record]) -> str:
    rows = [
        [method, *(f"{mean(run[name] for run in runs):.2f}" for name in ("sobel", "laplacian"))]
        for method, runs in group_records(records, "method").items()
    ]
    return format_table(["Image", "Sobel", "Laplacian"], rows)


def _create_grid(
    records: Sequence[Record], title: str, format_cell: Callable[[Sequence[Record]], str]
) -> tuple[list[str], list[list[str]]]:
    """Return a header and rows, with a row for each task and a column for each method."""
    methods, cells = group_records(records, "method"), group_records(records, "task", "method")
    rows = [
        [format_task(task), *(format_cell(cells.get((task, method), [])) for method in methods)]
        for task in group_records(records, "task")
    ]
    return [title, *map(format_task, methods)], rows
