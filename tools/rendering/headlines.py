"""The README's figures: gains on held-out data, by kind of image."""

import re
from collections.abc import Sequence
from statistics import mean

from tools.records import Record
from tools.rendering.markdown import format_table, group_records

_DIGITS, _PHOTOGRAPHS = "mnist|usps|svhn", "^(?!.*(mnist|usps|svhn))"
_HELD_OUT_PACS_PAIRS = "painting to sketch|sketch to cartoon|cartoon to photo|photo to art"
# Each row's method and data, and then its records' `table`, `method` and pattern of `task`.
_ROWS = (
    ("`adapt`", "digits", "label-shift", "adapt", _DIGITS),
    ("`adapt`", "photographs and drawings", "label-shift", "adapt", _PHOTOGRAPHS),
    ("`adapt`, 20 labels", "digits", "label-shift", "adapt-labels", _DIGITS),
    ("`adapt`, 20 labels", "photographs and drawings", "label-shift", "adapt-labels", _PHOTOGRAPHS),
    ("Frozen DINOv2-S", "pairs of PACS", "frozen-pacs", "no labels", _HELD_OUT_PACS_PAIRS),
    ("The same, 20 labels", "pairs of PACS", "frozen-pacs", "20 labels", _HELD_OUT_PACS_PAIRS),
    ("`MEC()` from scratch", "SVHN→USPS", "adaptation", "MEC", "svhn to usps"),
    ("`MEC()` from scratch", "CIFAR→STL", "adaptation", "MEC", "cifar9 to stl9"),
)


def render_headlines(records: Sequence[Record]) -> str:
    rows = []
    for title, data, table, method, pattern in _ROWS:
        runs = [x for x in records if x["table"] == table and re.search(pattern, x["task"])]
        version, baselines, gains = _compute_gains(runs, method)
        cells = f"{mean(baselines):.1f}", f"**{mean(gains):+.1f}**", f"{min(gains):+.1f}"
        rows.append([title, data, str(len(gains)), *cells, version])
    header = ["Method", "Held-out data", "Runs", "Source only", "Mean gain", "Worst", "Version"]
    return format_table(header, rows)


def render_fact_gain(records: Sequence[Record]) -> str:
    """Compare with source only, which has the same restyling, on the runs that have both."""
    runs = [x for x in records if x["table"] == "left-out-pacs" and x["steps"] == 120]
    version, baselines, gains = _compute_gains(runs, "FACT")
    return (
        "`FACT()` has no held-out figure. On PACS, where its defaults were chosen, it changes a "
        f"short source-only\nrun with the same restyling from {mean(baselines):.1f} to "
        f"{mean(baselines) + mean(gains):.1f} ({len(gains)} runs, from {min(gains):+.1f} to "
        f"{max(gains):+.1f} points, version {version})."
    )


def _compute_gains(
    records: Sequence[Record], method: str
) -> tuple[str, Sequence[float], Sequence[float]]:
    """Return the newest version that has both, source only's scores, and `method`'s gains."""
    for version, runs in reversed(group_records(records, "version").items()):
        # A scenario's record has all of its methods. A camera fault only tests the estimates.
        scenarios = [x for x in runs if x.get("is_held_out") and x["scenario"] != "corrupted"]
        pairs = [(x["accuracy"], x["gains"][method][0]) for x in scenarios if method in x["gains"]]
        scores = {(x.get("method"), x["task"], x["seed"]): x["accuracy"] for x in runs}
        pairs += [
            (baseline, scores[method, task, seed] - baseline)
            for (name, task, seed), baseline in scores.items()
            if name == "source only" and (method, task, seed) in scores
        ]
        if pairs:
            baselines, gains = zip(*pairs, strict=True)
            return version, baselines, gains
    raise ValueError(f"No version has records of both source only and method={method!r}.")
