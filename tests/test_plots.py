import io

import numpy as np
import pytest

import keras_fact as kf
from tests import reference
from tests.helpers import assert_close, create_images, create_whitening_classifier

pytest.importorskip("matplotlib")


def get_plotted_images(figure):
    figure.savefig(io.BytesIO(), dpi=20)
    return [np.array(axes.images[0].get_array()) for axes in figure.axes if axes.images]


def test_mixes_match_the_formula_on_a_shared_scale():
    x, partner = create_images(2, shape=(1, 6, 5, 3))
    x[0, 0, 0] = 0, 1, 0
    plotted_images = get_plotted_images(kf.plots.mixes(255 * x, 255 * partner, strengths=[0, 0.5]))
    assert_close(
        plotted_images, [x[0], reference.mix_amplitudes(x, partner, 0.5)[0].clip(0, 1), partner[0]]
    )


def test_phase_preserves_the_position_of_an_impulse_and_amplitude_does_not():
    x = np.zeros((1, 16, 16, 1))
    x[0, 3, 4] = 1
    _, amplitude, phase, _ = get_plotted_images(kf.plots.reconstructions(x))
    assert (amplitude[8, 8], phase[3, 4]) == (1, 1)
    assert amplitude[3, 4] < 0.01 > phase[8, 8]


def test_correlation_plot_shows_decorrelation_within_groups():
    model, x = create_whitening_classifier(), create_images(40)
    model(x, training=True)
    before, after = get_plotted_images(kf.plots.correlation(model, x))
    assert_close(before, np.corrcoef(np.reshape(model.layers[0](x), (-1, 4)).T), 1e-4)
    assert abs(after[0, 1]) + abs(after[2, 3]) < 0.03 < abs(before[0, 1]) + abs(before[2, 3])


def test_each_domain_is_embedded_with_its_own_statistics():
    model, x = create_whitening_classifier(), create_images(20)
    mean_shift = np.mean(model.layers[0](x + 5) - model.layers[0](x), axis=(0, 1, 2))
    model.layers[1].moving_mean.assign([0 * mean_shift, mean_shift])
    source, target = kf.plots.embedding(model, x, x + 5).axes[0].collections
    assert_close(np.array(source.get_offsets()), np.array(target.get_offsets()), 1e-3)


def test_curves_accept_one_or_several_histories_and_escape_their_names():
    history = {"loss": [3, 2], "skipped_batches": [0, 0]}
    (axes,) = kf.plots.curves(history).axes
    assert axes.lines[0].get_xydata().tolist() == [[1, 3], [2, 2]]
    figure = kf.plots.curves({r"$\bad$": history, "other": history | {"accuracy": [0, 1]}})
    assert get_plotted_images(figure) == []
    assert [len(axes.lines) for axes in figure.axes] == [2, 1]


def test_the_legend_of_one_curve_fits_in_the_figure():
    names = "self-training, any prior", "self-training, source prior", "source only"
    figure = kf.plots.curves({name: {"loss": [0.9, 0.5]} for name in names})
    figure.draw_without_rendering()
    assert figure.bbox.contains(*figure.legends[0].get_window_extent().min)
