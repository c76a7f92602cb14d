"""The report's plots, each only if what it shows took part in the run."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from PIL import Image

from keras_fact import plots
from keras_fact.adaptation.comparison import Comparison
from keras_fact.reporting.encoding import encode_image


def draw_figures(comparison: Comparison, metrics: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each figure's name and its `data:` URI."""
    task, histories, figures = comparison.task, metrics["histories"], {}
    if metrics["rounds"]:
        figures["rounds"] = _draw_rounds(metrics["rounds"], metrics["source_accuracies"])
    if histories:
        figures["curves"] = plots.curves(
            {
                name: {key: values for key, values in history.items() if any(values)}
                | {"loss": history["loss"]}
                for name, history in histories.items()
            }
        )
    has_mixed = any("fact_loss" in history for history in histories.values())
    if has_mixed and not task.spec.is_per_pixel:
        source = task.source_sample[0]
        figures["mixes"] = plots.mixes(
            source, source if task.target is None else task.target_sample
        )
    for name, figure in figures.items():
        figure.savefig(file := io.BytesIO(), format="png", dpi=100)
        yield name, encode_image(Image.open(file))


def _draw_rounds(rounds: Sequence[Mapping[str, Any]], source: Mapping[str, float]) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure((4.5, 2.8), layout="constrained")
    axes = figure.subplots()
    counts, values, lows, highs = zip(*(x.values() for x in rounds), strict=True)
    axes.vlines(counts, lows, highs, linewidth=6, alpha=0.3)
    axes.plot(counts, values, "o-")
    if source:
        axes.axhline(source["source"], color="gray", linestyle="--", label="on the source")
        axes.legend(loc="lower right")
    axes.set(xlabel="labels", xticks=counts, xlim=(0, 1.15 * counts[-1]), ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure
