"""Predict how much ink a digit has, and adapt to a dim camera without its labels."""

import keras
import numpy as np
from keras import layers

import keras_fact as kf
from keras_fact.experiments import demo

(digits, _), _, _ = demo.load()
digits = np.random.default_rng(0).permutation(digits)
ink = 10 * (digits > 127).mean(axis=(1, 2, 3))
source, target = (digits[:2500], ink[:2500]), 0.4 * digits[2500:] + 100

model = keras.Sequential(
    [
        keras.Input((16, 16, 1)),
        layers.Conv2D(16, 3),
        kf.layers.DomainWhitening(group_size=1),
        layers.ReLU(),
        layers.GlobalAveragePooling2D(),
        layers.Dense(1),
    ]
)

# The loss declares the regression, so the consistency with the teacher is a squared error.
trainer = kf.Trainer(model, [kf.objectives.SelfEnsembling(0.1)], teacher_momentum=0.99)
trainer.compile(keras.optimizers.Adam(0.01), "mse", metrics=["mae"])
trainer.fit(kf.data.pair(source, target, batch_size=32), epochs=4)

errors = {
    domain: trainer.evaluate(target, ink[2500:], domain=domain, return_dict=True)["mae"]
    for domain in ("source", "target")
}
