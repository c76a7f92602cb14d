"""The tables of `tools.benchmark`."""

from collections.abc import Sequence

from tools.records import Record
from tools.rendering.markdown import MISSING, format_table


def render_baseline(records: Sequence[Record]) -> str:
    rows = [
        [
            x["case"],
            *map(_format_number, (x["ms"], x["baseline_ms"], x["baseline_ms"] / x["ms"])),
            _format_number(x["ms"] / x["lower_bound_ms"]) if x["lower_bound_ms"] else MISSING,
            "/".join(
                _format_number(x[key]) if x[key] else MISSING for key in ("mib", "baseline_mib")
            ),
        ]
        for x in records
    ]
    header = [
        "Case",
        "Ours, ms",
        "Baseline, ms",
        "Speedup",
        "Ours/bound",
        "Peak MiB, ours/baseline",
    ]
    return format_table(header, rows)


def render_step_ratios(records: Sequence[Record]) -> str:
    rows = [
        [
            f"{x['case']}, {x['unit']}",
            *map(_format_number, (x["plain"], x["ours"])),
            f"{x['ours'] / x['plain']:.2f}",
        ]
        for x in records
    ]
    return format_table(["Case", "Plain", "Ours", "Ratio"], rows)


def render_speedups(records: Sequence[Record]) -> str:
    rows = [
        [x["case"], *map(_format_number, (x["ms"], x["baseline_ms"], x["baseline_ms"] / x["ms"]))]
        for x in records
    ]
    return format_table(["Case", "Ours, ms", "Baseline, ms", "Speedup"], rows)


def render_commands(records: Sequence[Record]) -> str:
    cells: dict[str, dict[str, str]] = {}
    for x in records:
        command, count = x["case"].split(", ")
        cells.setdefault(command, {})[f"{int(count):,} images"] = (
            f"{_format_number(x['seconds'])} s, {_format_number(x['mib'])} MiB"
        )
    header = ["Command", *next(iter(cells.values()))]
    return format_table(header, [[f"`{name}`", *row.values()] for name, row in cells.items()])


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
