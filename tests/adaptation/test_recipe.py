import keras
import numpy as np
from keras import layers

from keras_fact.adaptation.recipe import Recipe
from tests.helpers import assert_close, to_numpy


def test_a_run_takes_exactly_the_requested_step_count():
    # With a constant gradient, the size of each Adam update equals the learning rate.
    model = keras.Sequential([keras.Input((4, 4, 1)), layers.Flatten(), layers.Dense(2)])
    source = np.zeros((8, 4, 4, 1)), np.zeros(8, int)
    trained_model, history = Recipe(13, 4, 1e-4).train(model, source, None, [])
    assert history["step"] == [10, 13]
    rates = [5e-5 * (1 + np.cos(np.pi * step / 13)) for step in range(13)]
    assert_close(
        1e4 * to_numpy(trained_model.layers[-1].beta), 1e4 * sum(rates) * np.array([1, -1]), 1e-2
    )
