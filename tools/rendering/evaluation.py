"""The tables of accuracy estimates and shift detection."""

from collections.abc import Sequence
from statistics import mean

from tools.records import Record
from tools.rendering.markdown import MISSING, format_table

_METHODS = "without labels", "thresholded confidence", "20 labels"


def render_estimates(records: Sequence[Record]) -> str:
    rows = []
    for is_held_out in False, True:
        for method in _METHODS:
            selected = [x for x in records if x["is_held_out"] == is_held_out]
            if scores := [x["estimates"][method] for x in selected if method in x["estimates"]]:
                cells = [f"{mean(column):.1f}" for column in zip(*scores, strict=True)]
                title = f"{'Held out' if is_held_out else 'Tuning'}, {method}"
                rows.append([title, str(len(scores)), *cells, *[MISSING] * (3 - len(cells))])
    return format_table(["Estimate", "Scenarios", "Mean error", "Coverage", "Mean width"], rows)


def render_shift(records: Sequence[Record]) -> str:
    rows = []
    for title, is_same in ("One domain", True), ("Two domains", False):
        selected = [x for x in records if (len(set(x["task"].split(" to "))) == 1) == is_same]
        rows.append([title, *(str(sum(x[name] for x in selected)) for name in ("draws", "alarms"))])
    return format_table(["Samples from", "Draws", "Alarms"], rows)
