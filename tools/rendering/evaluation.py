"""The tables of accuracy estimates and shift detection."""

from collections.abc import Sequence
from statistics import mean

from tools.records import Record
from tools.rendering.markdown import format_table, group_records


def render_estimates(records: Sequence[Record]) -> str:
    rows = []
    for is_held_out, runs in group_records(records, "is_held_out").items():
        scores = [
            (abs(value - run["accuracy"]), 100 * (low <= run["accuracy"] <= high), high - low)
            for run in runs
            for value, low, high in [run["estimate"]]
        ]
        cells = (f"{mean(column):.1f}" for column in zip(*scores, strict=True))
        rows.append(["Held out" if is_held_out else "Tuning", str(len(scores)), *cells])
    return format_table(["Pairs", "Scenarios", "Mean error", "Coverage", "Mean width"], rows)


def render_shift(records: Sequence[Record]) -> str:
    rows = []
    for title, is_same in ("One domain", True), ("Two domains", False):
        selected = [x for x in records if (len(set(x["task"].split(" to "))) == 1) == is_same]
        rows.append([title, *(str(sum(x[name] for x in selected)) for name in ("draws", "alarms"))])
    return format_table(["Samples from", "Draws", "Alarms"], rows)
