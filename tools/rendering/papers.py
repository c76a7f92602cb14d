"""The papers' claims, beside our runs of their protocols."""

from collections.abc import Sequence
from statistics import mean
from typing import NamedTuple

from tools.records import Record
from tools.rendering.markdown import MISSING, describe_conditions, format_table, group_records

_BUDGET_FIELDS = ("steps", "epochs", "image_size", "seed")


class Experiment(NamedTuple):
    """Runs of `tools.reproduce`, whose scores are averaged over `tasks`.

    Attributes:
        settings: The fields that a record must have, besides one of `tasks`.
        published: The published accuracy of each method, or `None` if we have no transcription.
        default_method: The method with this library's defaults.
    """

    title: str
    settings: Record
    tasks: tuple[str, ...]
    published: dict[str, float | None]
    default_method: str
    arguments: str


EXPERIMENTS = (
    Experiment(
        "USPS→MNIST",
        {"table": "dwt-digits", "steps": 20_000},
        ("usps to mnist",),
        {"DWT": 98.79, "DWT-MEC": 99.02, "DWT-MEC (MT)": 99.15},
        "MEC()",
        "--only=usps dwt-digits",
    ),
    Experiment(
        "SVHN→MNIST",
        {"table": "dwt-digits", "steps": 20_000},
        ("svhn to mnist",),
        {"DWT": 97.75, "DWT-MEC": 97.80, "DWT-MEC (MT)": 99.14},
        "MEC()",
        "--only=svhn dwt-digits",
    ),
    Experiment(
        "Four digit domains",
        {"table": "fact-digits", "epochs": 50},
        ("mnist", "usps", "svhn", "blended"),
        {"plain": None, "mix only": None, "paper's FACT": None},
        "FACT()",
        "fact-digits",
    ),
    Experiment(
        "PACS, art and sketch",
        {"table": "fact-pacs", "steps": 2000, "image_size": 112},
        ("art_painting", "sketch"),
        {"plain": None, "paper's FACT": None},
        "FACT()",
        r"--size=112 --steps=2000 --only='art_\|sketch' fact-pacs",
    ),
    Experiment(
        "PACS",
        {"table": "fact-pacs", "epochs": 50, "image_size": 224},
        ("art_painting", "cartoon", "photo", "sketch"),
        {"plain": None, "paper's FACT": 84.51},
        "FACT()",
        "--policy=mixed_bfloat16 fact-pacs",
    ),
)


def render_claims(records: Sequence[Record]) -> str:
    rows = []
    for experiment in EXPERIMENTS:
        settings, tasks = experiment.settings, experiment.tasks
        runs = [x for x in records if settings.items() <= x.items() and x["task"] in tasks]
        runs = [x for x in runs if x["version"] == runs[-1]["version"]]
        for method, published in experiment.published.items():
            has_default = method in ("DWT-MEC", "paper's FACT")
            own_runs = [x for x in runs if x["method"] == method]
            default_runs = [x for x in runs if x["method"] == experiment.default_method]
            rows.append(
                [
                    f"{experiment.title}: {method}",
                    f"{published:.2f}" if published else MISSING,
                    _format_mean(own_runs, tasks),
                    _format_mean(default_runs, tasks) if has_default else MISSING,
                    describe_conditions(own_runs or [settings], _BUDGET_FIELDS),
                    f"`{experiment.arguments}`",
                ]
            )
    header = ["Claim", "Published", "Paper's settings", "Our defaults", "Budget", "Arguments"]
    return format_table(header, rows)


def _format_mean(runs: Sequence[Record], tasks: Sequence[str]) -> str:
    """Return the mean of each task's mean accuracy. A mean over fewer tasks is not comparable."""
    means = [mean(x["accuracy"] for x in group) for group in group_records(runs, "task").values()]
    return f"{mean(means):.2f}" if len(means) == len(tasks) else "not run"
