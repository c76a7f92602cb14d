"""The tables of the label-shift suite."""

from collections.abc import Sequence
from statistics import mean

from tools.records import Record
from tools.rendering.markdown import MISSING, format_table, format_task, group_records

_ROWS = {
    "adapt": "`adapt`",
    "compare": "`compare`",
    "adapt-prior": "`adapt`, true prior",
    "compare-prior": "`compare`, true prior",
    "adapt-labels": "`adapt`, 20 labels",
    "compare-labels": "`compare`, 20 labels",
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
            summary = [title, str(len(gains)), f"{mean(gains):.1f}"]
            rows.append([*summary, *kept, *_format_losses(gains)])
    return format_table(["Held out" if is_held_out else "Tuning", *_HEADER], rows)


def render_whole_targets(records: Sequence[Record]) -> str:
    names = "adapt", "compare"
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


def render_guard(records: Sequence[Record]) -> str:
    rows = []
    for method, runs in group_records(records, "method").items():
        gains = [x["gain"] for x in runs]
        rows.append([f"`{method}`", str(len(gains)), f"{mean(gains):.1f}", *_format_losses(gains)])
    return format_table(["`fit` with `MEC()`", *_HEADER[:2], *_HEADER[4:]], rows)


def _format_losses(gains: Sequence[float]) -> list[str]:
    return [*(str(sum(gain < -limit for gain in gains)) for limit in (2, 5)), f"{min(gains):.1f}"]


def _is_whole(record: Record) -> bool:
    return record["scenario"] == "all classes"


def _format_kept(pairs: Sequence[Sequence[float]]) -> str:
    """Return the sum of the `(gain, best gain)` pairs' gains, relative to that of the best."""
    best = sum(best for _, best in pairs)
    return f"{sum(gain for gain, _ in pairs) / best:.0%}" if best else MISSING
