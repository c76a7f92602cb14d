"""A new candidate, for classification and segmentation at once: blended statistics.

To make it a default, move the generator into `keras_fact/adaptation/candidates/`, and add its name
to `GENERATORS` there.
"""

import keras
import numpy as np

from keras_fact.adaptation.candidate import ALL_STATISTICS, Candidate, get_baseline
from keras_fact.adaptation.candidates import GENERATORS
from keras_fact.adaptation.pipeline import run_pipeline
from keras_fact.adaptation.problem import create_problem
from keras_fact.conversion.copying import copy_with_metadata


def generate_blend(problem, candidates):
    if adapted := candidates.get(ALL_STATISTICS):
        pairs = zip(
            *(x.network.get_weights() for x in (get_baseline(candidates), adapted)), strict=True
        )
        network = copy_with_metadata(adapted.network)
        network.set_weights([old + 0.9 * (new - old) for old, new in pairs])
        yield Candidate("blended statistics", network)


def compare_on_bright_images(labels, head):
    """Train on `images`, and compare the candidates on a brighter copy."""
    stack = [keras.Input((8, 8, 1)), keras.layers.Conv2D(8, 1)]
    stack += [keras.layers.BatchNormalization(momentum=0.8), keras.layers.ReLU()]
    model = keras.Sequential([*stack, *head])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.03), loss)
    model.fit(images, labels, epochs=15, verbose=0)
    target = 0.5 * images + 1
    problem = create_problem(model, None, target, steps=0, test=(target, labels))
    return run_pipeline(problem, [*GENERATORS, generate_blend])


# Each image has a bright region, which is narrow or wide.
keras.utils.set_random_seed(0)
is_wide = np.arange(128) % 2
masks = np.int32(np.indices((128, 8, 8))[2] < 2 + 4 * is_wide[:, None, None])
images = np.float32(masks + np.random.normal(0, 0.1, masks.shape))[..., None]

classification = compare_on_bright_images(is_wide, [keras.layers.Flatten(), keras.layers.Dense(2)])
segmentation = compare_on_bright_images(masks, [keras.layers.Conv2D(2, 1)])
print(classification, segmentation, sep="\n\n")
