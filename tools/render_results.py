"""Writes the tables of the README and the manual from tools/results.jsonl.

    python -m tools.render_results

Each goes between `<!--NAME-->` and `<!--end-->`, where NAME is a key of `RENDERERS` or `SUMMARIES`.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tools.records import RESULTS_PATH, Record, read_records
from tools.rendering import accuracy, evaluation, label_shift, papers, sites, speed
from tools.rendering.markdown import describe_conditions, group_records

PAGE_PATHS = [
    Path(__file__).parents[1] / name for name in ("README.md", "docs/papers.md", "docs/results.md")
]

# Under each marker's name: the `table` of its records, and the function that formats them.
RENDERERS: dict[str, tuple[str, Callable[[Sequence[Record]], str]]] = {
    "adaptation": ("adaptation", accuracy.render_pairs),
    "demo": ("demo", accuracy.render_pairs),
    "left-out-pacs": ("left-out-pacs", accuracy.render_left_out),
    "dwt-digits": ("dwt-digits", accuracy.render_pairs),
    "fact-digits": ("fact-digits", accuracy.render_left_out),
    "fact-pacs": ("fact-pacs", accuracy.render_left_out),
    "sites": ("sites", sites.render_gains),
    "sites-baselines": ("sites", sites.render_baselines),
    "sites-plain": ("sites", partial(sites.render_pairs, metric=1)),
    "sites-verdicts": ("sites", sites.render_verdicts),
    "labeled-fit": ("labeled-fit", accuracy.render_pairs),
    "label-shift": ("label-shift", label_shift.render_summary),
    "frozen-shift": ("frozen-shift", label_shift.render_summary),
    "estimates": ("label-shift", evaluation.render_estimates),
    "guard": ("guard", label_shift.render_guard),
    "shift": ("shift", evaluation.render_shift),
    "ablations": ("ablations", accuracy.render_ablations),
    "phase-edges": ("phase-edges", accuracy.render_phase_edges),
    "segmentation": ("segmentation", partial(accuracy.render_pairs, metric="dice")),
    "regression": ("regression", partial(accuracy.render_pairs, metric="mae")),
    "steps": ("steps", speed.render_step_ratios),
    "commands": ("commands", speed.render_commands),
    "dinov2": ("dinov2", speed.render_speedups),
    "serving": ("serving", speed.render_speedups),
    "baseline": ("baseline", speed.render_baseline),
    "gpu": ("gpu", speed.render_speedups),
}
# These take the records of all tables.
SUMMARIES = {
    "headlines": sites.render_headlines,
    "claims": papers.render_claims,
}
# Records that differ in these go into separate tables, so that no mean mixes them.
_CONDITION_FIELDS = ("version", "backend", "image_size")
_RUN_FIELDS = (
    "table",
    "task",
    "scenario",
    "method",
    "case",
    "seed",
    "model",
    "draw",
    "label_count",
)
_BLOCK = re.compile(r"<!--(?!end-->)([\w-]+)-->\n.*?<!--end-->", re.DOTALL)


def render_page(page: str, records: Sequence[Record]) -> str:
    """Return `page` with the content of each marked block replaced."""
    selected = select_records(records)
    return _BLOCK.sub(
        lambda x: f"<!--{x[1]}-->\n\n{_render_block(x[1], selected)}\n\n<!--end-->", page
    )


def select_records(records: Sequence[Record]) -> list[Record]:
    """Return the newest record of each run under each condition, in the order of first records."""
    return [x[-1] for x in group_records(records, *_RUN_FIELDS, *_CONDITION_FIELDS).values()]


def _render_block(name: str, records: Sequence[Record]) -> str:
    if name in SUMMARIES:
        return SUMMARIES[name](records)
    table, render_table = RENDERERS[name]
    groups = group_records((x for x in records if x["table"] == table), *_CONDITION_FIELDS)
    tables = [f"{render_table(x)}\n\n*{describe_conditions(x)}.*" for x in groups.values()]
    return "\n\n".join(tables) or "*No recorded figures.*"


def main() -> None:
    for path in PAGE_PATHS:
        path.write_text(render_page(path.read_text("utf-8"), read_records(RESULTS_PATH)), "utf-8")


if __name__ == "__main__":
    main()
