"""The tables of `tools.reproduce`."""

from collections.abc import Callable, Sequence
from statistics import mean

from tools.records import Record
from tools.rendering.markdown import MISSING, format_table, format_task, group_records


def format_scores(runs: Sequence[Record]) -> str:
    """Return each seed's accuracy, in seed order, and the mean loss in brackets."""
    if not runs:
        return MISSING
    ordered = sorted(runs, key=lambda run: run.get("seed", 0))
    accuracies = "/".join(f"{run['accuracy']:.1f}" for run in ordered)
    if "loss" not in runs[0]:
        return accuracies
    return f"{accuracies} ({mean(run['loss'] for run in runs):.2f})"


def render_pairs(records: Sequence[Record]) -> str:
    def format_cell(runs: Sequence[Record]) -> str:
        summary = f"**{_compute_mean_accuracy(runs):.1f}**: " if len(runs) > 1 else ""
        return summary + format_scores(runs)

    return format_table(*_create_grid(records, "Task", "task", "method", format_cell))


def render_single_and_other_sources(records: Sequence[Record]) -> str:
    groups = {"One source": False, "Three sources": True}
    return "\n\n".join(
        render_left_out([x for x in records if x["task"].startswith("others") == is_pooled], title)
        for title, is_pooled in groups.items()
    )


def render_left_out(records: Sequence[Record], title: str = "Left out") -> str:
    header, rows = _create_grid(records, title, "task", "method")
    # A mean over some of the domains would not be comparable with the other columns.
    means = [
        f"**{_compute_mean_accuracy(runs):.1f}**"
        if len(group_records(runs, "task")) == len(rows)
        else MISSING
        for runs in group_records(records, "method").values()
    ]
    return format_table(header, [*rows, ["mean", *means]])


def render_task_scores(records: Sequence[Record], metric: str) -> str:
    """Return each seed's value of `metric`, after their mean."""

    def format_cell(runs: Sequence[Record]) -> str:
        values = [run[metric] for run in sorted(runs, key=lambda run: run["seed"])]
        summary = f"**{mean(values):.1f}**: " if len(values) > 1 else ""
        return summary + "/".join(f"{value:.1f}" for value in values) or MISSING

    return format_table(*_create_grid(records, "Task", "task", "method", format_cell))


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
    records: Sequence[Record],
    title: str,
    row_field: str,
    column_field: str,
    format_cell: Callable[[Sequence[Record]], str] = format_scores,
) -> tuple[list[str], list[list[str]]]:
    """Return a header and rows, with a cell for the runs of each value of the two fields."""
    columns = list(group_records(records, column_field))
    rows = [
        [
            format_task(name),
            *(format_cell([x for x in runs if x[column_field] == c]) for c in columns),
        ]
        for name, runs in group_records(records, row_field).items()
    ]
    return [title, *map(format_task, columns)], rows


def _compute_mean_accuracy(runs: Sequence[Record]) -> float:
    return mean(run["accuracy"] for run in runs)
