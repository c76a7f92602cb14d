import contextlib

import keras
import numpy as np
import pytest
from keras import layers

from keras_fact.layers import DomainWhitening, RandomWarpStyle
from keras_fact.objectives import equivariance
from tests.helpers import (
    create_mirrored_strategy,
    create_trainer,
    fit_model,
    needs_tensorflow,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "replica_count", [1, pytest.param(2, marks=needs_tensorflow, id="mirrored")]
)
def test_the_effect_of_each_warp_on_a_position_is_measured(replica_count, monkeypatch):
    monkeypatch.setattr(equivariance, "_UPDATE_RATE", 1.0)
    # The model reads the center of an image whose pixels hold their row index.
    images = np.broadcast_to(np.arange(25, dtype="float32")[:, None, None], (4096, 25, 25, 1))
    scope = create_mirrored_strategy(2).scope() if replica_count > 1 else contextlib.nullcontext()
    with scope:
        inputs = keras.Input((25, 25, 1))
        center = layers.Flatten()(layers.Cropping2D(12)(inputs))
        # Whitening makes the replicas take turns in the middle of the step.
        unused = layers.Rescaling(0)(DomainWhitening(1)(center))
        objective = equivariance.EquivariantTeacher(augmenter=RandomWarpStyle(0, 0, sigma=0))
        model = keras.Model(inputs, center + unused)
        trainer = create_trainer(model, [objective], keras.optimizers.SGD(0.0), "mse")
    x = {"source": images, "target": images}
    fit_model(trainer, x, np.zeros(4096, "float32"), batch_size=4096)
    # The largest vertical shift is 8% of 25 rows.
    np.testing.assert_allclose(objective.effects.numpy()[:, 0], [0, 0, 2, 0], atol=0.1)
