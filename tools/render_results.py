"""Writes the tables of docs/results.md from tools/results.jsonl.

    python -m tools.render_results

Each table goes between `<!--NAME-->` and `<!--end-->`, where NAME is a key of `RENDERERS`.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tools.records import RESULTS_PATH, Record, read_records
from tools.rendering import accuracy, evaluation, label_shift, speed

PAGE_PATH = Path(__file__).parents[1] / "docs" / "results.md"

# Under each marker's name: the `table` of its records, and the function that formats them.
RENDERERS: dict[str, tuple[str, Callable[[Sequence[Record]], str]]] = {
    "adaptation": ("adaptation", accuracy.render_pairs),
    "demo": ("demo", accuracy.render_pairs),
    "left-out-pacs": ("left-out-pacs", accuracy.render_left_out),
    "fact-paper": ("fact-paper", accuracy.render_left_out),
    "label-shift-tuning": ("label-shift", partial(label_shift.render_summary, is_held_out=False)),
    "label-shift-held-out": ("label-shift", partial(label_shift.render_summary, is_held_out=True)),
    "label-shift-whole": ("label-shift", label_shift.render_whole_targets),
    "frozen-pacs": ("frozen-pacs", accuracy.render_single_and_other_sources),
    "student": ("student", accuracy.render_pairs),
    "frozen-shift-tuning": ("frozen-shift", partial(label_shift.render_summary, is_held_out=False)),
    "frozen-shift-held-out": (
        "frozen-shift",
        partial(label_shift.render_summary, is_held_out=True),
    ),
    "frozen-estimates": ("frozen-shift", evaluation.render_estimates),
    "frozen-calibration": ("frozen-shift", evaluation.render_calibration),
    "estimates": ("label-shift", evaluation.render_estimates),
    "calibration": ("label-shift", evaluation.render_calibration),
    "shift": ("shift", evaluation.render_shift),
    "ablations-with-target": ("ablations", partial(accuracy.render_ablations, uses_target=True)),
    "ablations-without-target": (
        "ablations",
        partial(accuracy.render_ablations, uses_target=False),
    ),
    "phase-edges": ("phase-edges", accuracy.render_phase_edges),
    "segmentation": ("segmentation", partial(accuracy.render_task_scores, metric="dice")),
    "regression": ("regression", partial(accuracy.render_task_scores, metric="mae")),
    "time-to-accuracy": ("time-to-accuracy", speed.render_time_to_accuracy),
    "steps": ("steps", speed.render_overheads),
    "commands": ("commands", speed.render_commands),
    "dinov2": ("dinov2", speed.render_speedups),
    "serving": ("serving", speed.render_speedups),
    "baseline": ("baseline", speed.render_baseline),
    "overheads": ("overheads", speed.render_overheads),
}
_KEY_FIELDS = ("task", "scenario", "method", "case", "seed")
_BLOCK = re.compile(r"<!--(?!end-->)([\w-]+)-->\n.*?<!--end-->", re.DOTALL)


def render_page(page: str, records: Sequence[Record]) -> str:
    """Return `page` with each marked block replaced by its table, if it has records."""

    def render_block(match: re.Match[str]) -> str:
        table, render_table = RENDERERS[match[1]]
        selected = select_records(records, table)
        body = render_table(selected) if selected else ""
        body = f"{body}\n\n{_describe_conditions(selected)}" if body else "*No recorded figures.*"
        return f"<!--{match[1]}-->\n\n{body}\n\n<!--end-->"

    return _BLOCK.sub(render_block, page)


def select_records(records: Sequence[Record], table: str) -> list[Record]:
    """Return the newest record of each run of `table`, in the order of the runs' first records."""
    newest = {tuple(map(x.get, _KEY_FIELDS)): x for x in records if x["table"] == table}
    return list(newest.values())


def _describe_conditions(records: Sequence[Record]) -> str:
    """Return the caption of a table: every budget, seed and environment that it includes."""

    def join_values(field: str, template: str = "{}") -> str:
        values = sorted({x[field] for x in records if field in x})
        return template.format("/".join(map(str, values))) if values else ""

    parts = (
        join_values("steps", "{} steps"),
        join_values("image_size", "{} px"),
        join_values("seed", "seed {}"),
        join_values("policy"),
        join_values("device"),
        join_values("backend"),
        join_values("keras", "Keras {}"),
        join_values("version", "keras_fact {}"),
    )
    return f"*{', '.join(filter(None, parts))}.*"


def main() -> None:
    page = render_page(PAGE_PATH.read_text("utf-8"), read_records(RESULTS_PATH))
    PAGE_PATH.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
