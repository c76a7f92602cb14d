"""The tables of the label-shift suite."""

import re
from collections.abc import Sequence
from statistics import mean

from tools.records import Record
from tools.rendering.markdown import format_table, group_records

_ROWS = {
    "adapt": "`adapt`",
    "compare": "`compare`",
    "adapt-prior": "`adapt`, true prior",
}
_HEADER = ("Scenarios", "Mean gain", "Best", "Lose over 2", "Over 5", "Worst")


def render_summary(records: Sequence[Record]) -> str:
    """Return a row for each call, on the tuning and the held-out pairs of each kind of image."""
    rows = []
    kinds = [x | {"is_digits": bool(re.search("mnist|usps|svhn", x["task"]))} for x in records]
    groups = group_records(kinds, "is_held_out", "is_digits")
    for (is_held_out, is_digits), runs in sorted(groups.items()):
        pairs = f"{'Held-out' if is_held_out else 'Tuning'} {'digits' if is_digits else 'pictures'}"
        for name, title in _ROWS.items():
            if scores := [x["gains"][name] for x in runs if name in x["gains"]]:
                gains, best = zip(*scores, strict=True)
                cells = str(len(gains)), f"{mean(gains):.1f}", f"{mean(best):.1f}"
                rows.append([pairs, title, *cells, *_format_losses(gains)])
    return format_table(["Pairs", "Call", *_HEADER], rows)


def render_guard(records: Sequence[Record]) -> str:
    rows = []
    for method, runs in group_records(records, "method").items():
        gains = [x["gain"] for x in runs]
        rows.append([f"`{method}`", str(len(gains)), f"{mean(gains):.1f}", *_format_losses(gains)])
    return format_table(["`fit` with `MEC()`", *_HEADER[:2], *_HEADER[3:]], rows)


def _format_losses(gains: Sequence[float]) -> list[str]:
    return [*(str(sum(gain < -limit for gain in gains)) for limit in (2, 5)), f"{min(gains):.1f}"]
