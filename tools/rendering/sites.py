"""The tables of the real-site benchmark."""

from collections.abc import Callable, Sequence
from statistics import mean

from tools.records import Record
from tools.rendering.markdown import MISSING, format_table, format_task, group_records

_BALANCED, _PLAIN = 0, 1
_MIN_ACCURACY, _CLEAR_MARGIN = 70, 10


def render_gains(records: Sequence[Record]) -> str:
    """Return the balanced accuracies of each model and kind of data, ours against by hand."""
    return _render_grid(records, ("model", "data"), _BALANCED)


def render_headlines(records: Sequence[Record]) -> str:
    runs = [x for x in records if x["table"] == "sites" and x["is_set_aside"]]
    *_, newest = group_records(runs, "version").values()
    return _render_grid(newest, ("model", "data"), _BALANCED, records)


def render_pairs(records: Sequence[Record], metric: int) -> str:
    return _render_grid(records, ("model", "task"), metric)


def render_baselines(records: Sequence[Record]) -> str:
    """Return the balanced accuracies without labels."""
    rows = []
    for run in (x for x in records if not x["label_count"]):
        scores = run["candidates"]
        statistics = scores.get("all statistics") or scores["statistics per domain"]
        cells = run["majority"], _get_baseline(run), statistics, _get_ours(run)
        rows.append([run["model"], _name_row(run, "task"), *(f"{x[_BALANCED]:.0f}" for x in cells)])
    return format_table(["Model", "Pair", "Majority", "Baseline", "Statistics", "Ours"], rows)


def render_verdicts(records: Sequence[Record]) -> str:
    """Return how often the interval covers the test accuracy, and how often "deploy" is right."""

    def is_covered(run: Record) -> bool:
        _, low, high = run["estimates"][run["recommended"]]
        return low <= _get_ours(run)[_PLAIN] <= high

    def get_bar(run: Record) -> float:
        return max(_get_baseline(run)[_PLAIN], _MIN_ACCURACY)

    def is_wrongly_deployed(run: Record) -> bool:
        return run["verdict"] == "deploy" and _get_ours(run)[_PLAIN] < get_bar(run)

    def count(runs: Sequence[Record], condition: Callable[[Record], bool]) -> str:
        return f"{sum(map(condition, runs))} of {len(runs)}"

    rows, labeled = [], [x for x in records if x["label_count"]]
    for is_set_aside, runs in sorted(group_records(labeled, "is_set_aside").items()):
        clear = [
            x
            for x in runs
            if x["label_count"] == 60
            and max(y[_PLAIN] for y in x["candidates"].values()) >= get_bar(x) + _CLEAR_MARGIN
        ]
        cells = count(runs, is_covered), count(runs, is_wrongly_deployed)
        title = "Set aside" if is_set_aside else "Tuning"
        rows.append([title, *cells, count(clear, lambda x: x["verdict"] == "deploy")])
    return format_table(["Pairs", "Covered", "Wrong deploy", "Deploy when clear"], rows)


def _render_grid(
    records: Sequence[Record], fields: tuple[str, str], metric: int, pool: Sequence[Record] = ()
) -> str:
    """Return "ours / by hand" for each row and number of labels, as means of pairs and draws."""
    counts, rows = sorted({x["label_count"] for x in records}), []
    peers = group_records(
        [x for x in pool or records if x["table"] == "sites"], "model", "label_count"
    )
    for runs in group_records(records, *fields, "is_set_aside").values():
        cells = dict.fromkeys(counts, MISSING)
        for count, selected in group_records(runs, "label_count").items():
            method = select_manual_method(peers[runs[0]["model"], count])
            ours = mean(_get_ours(x)[metric] for x in selected)
            cells[count] = (
                f"{ours:.0f} / {mean(x['by_hand'][method][metric] for x in selected):.0f}"
            )
        rows.append([runs[0]["model"], _name_row(runs[0], fields[1]), *cells.values()])
    return format_table(["Model", "Data", *(f"{x} labels" for x in counts)], rows)


def select_manual_method(runs: Sequence[Record]) -> str:
    """Return the method by hand that has the best mean balanced accuracy on `runs`."""
    return max(runs[0]["by_hand"], key=lambda x: mean(y["by_hand"][x][_BALANCED] for y in runs))


def _name_row(run: Record, field: str) -> str:
    name = format_task(run[field]).replace("_", " ").replace("pacs", "PACS")
    return name + "\\*" * run["is_set_aside"]


def _get_ours(run: Record) -> list[float]:
    return run["candidates"][run["recommended"]]


def _get_baseline(run: Record) -> list[float]:
    return next(iter(run["candidates"].values()))
