"""The table of `tools.label_shift`."""

from collections.abc import Sequence
from statistics import mean

from tools.records import Record
from tools.rendering.markdown import MISSING, format_table, format_task

_ROWS = {
    "adapt": "`adapt`",
    "compare": "`compare`",
    "adapt-prior": "`adapt`, true prior",
    "compare-prior": "`compare`, true prior",
    "adapt-labels": "`adapt`, 20 labels",
    "compare-labels": "`compare`, 20 labels",
    "fit": "`fit` with `MEC()`",
    "fit-0.5": "the same in 0.5",
}
_HEADER = (
    "Scenarios",
    "Mean gain",
    "Kept, whole",
    "Kept, others",
    "Lose over 2",
    "Over 5",
    "Worst",
)


def render_summary(records: Sequence[Record], is_held_out: bool) -> str:
    rows, records = [], [x for x in records if x["scenario"] != "corrupted"]
    for name, title in _ROWS.items():
        selected = [x for x in records if x["is_held_out"] == is_held_out and name in x["gains"]]
        if gains := [x["gains"][name][0] for x in selected]:
            kept = (
                _format_kept([x["gains"][name] for x in selected if _is_whole(x) == is_whole])
                for is_whole in (True, False)
            )
            loss_counts = (str(sum(gain < -limit for gain in gains)) for limit in (2, 5))
            rows.append(
                [
                    title,
                    str(len(gains)),
                    f"{mean(gains):.1f}",
                    *kept,
                    *loss_counts,
                    f"{min(gains):.1f}",
                ]
            )
    return format_table(["Held out" if is_held_out else "Tuning", *_HEADER], rows)


def render_whole_targets(records: Sequence[Record]) -> str:
    names = "adapt", "compare", "fit"
    rows = [
        [
            format_task(record["task"]) + "*" * record["is_held_out"],
            f"{record['accuracy']:.1f}",
            *(f"{record['gains'][x][0]:+.1f}" if x in record["gains"] else MISSING for x in names),
            f"{max(record['gains'][x][1] for x in names if x in record['gains']):+.1f}",
        ]
        for record in filter(_is_whole, records)
    ]
    return format_table(["Pair", "Unchanged", *(f"`{x}`" for x in names), "Best"], rows)


def _is_whole(record: Record) -> bool:
    return record["scenario"] == "all classes"


def _format_kept(pairs: Sequence[Sequence[float]]) -> str:
    """Return the sum of the `(gain, best gain)` pairs' gains, relative to that of the best."""
    best = sum(best for _, best in pairs)
    return f"{sum(gain for gain, _ in pairs) / best:.0%}" if best else MISSING
