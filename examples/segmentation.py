"""Segment the strokes of digits, and adapt to a dim camera without its masks."""

import numpy as np

import keras_fact as kf
from keras_fact.experiments import demo
from keras_fact.experiments.networks import unet

(digits, _), _, _ = demo.load()
rng = np.random.default_rng(0)


def photograph_digits(count, contrast, brightness):
    ink = digits[rng.choice(len(digits), count)] / 255
    images = brightness + contrast * (ink + rng.normal(0, 0.15, ink.shape))
    return images.clip(0, 255).astype("uint8"), (ink[..., 0] > 0.5).astype("int32")


source, target = photograph_digits(512, 150, 50), photograph_digits(128, 20, 200)

# The target's masks only fill the table's `dice` column.
result = kf.compare(unet(channels=1), source, target, steps=100)
print(result)

model = kf.fold(result.models[result.recommended])
masks = np.stack(list(kf.evaluation.predict_masks(model, target[0])))
