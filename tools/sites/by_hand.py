"""What a user does without this library: plain `fit` with flips, or a linear probe."""

from collections.abc import Sequence

import keras
import numpy as np
from sklearn.linear_model import LogisticRegression

from tools.datasets import LabeledImages

BATCH_SIZE = 32
_FLIPS = {
    "horizontal": lambda x: x[:, :, ::-1],
    "vertical": lambda x: x[:, ::-1],
    "transpose": lambda x: x.swapaxes(1, 2),
}


class FineTuner:
    """Runs plain `fit` from the weights that `model` has now, with one trace for all runs."""

    def __init__(self, model: keras.Model, flips: Sequence[str]) -> None:
        self.model, self._flips = model, flips
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(), loss, jit_compile=False)
        model.optimizer.build(model.trainable_weights)
        self._initial_state = model.get_weights(), [x.numpy() for x in model.optimizer.variables]

    def fit(self, domains: Sequence[LabeledImages], steps: int, learning_rate: float) -> None:
        """Train with cosine decay, on batches that take equally many rows from each domain."""
        model, rng = self.model, np.random.default_rng(0)
        model.set_weights(self._initial_state[0])
        model.optimizer.set_weights(self._initial_state[1])
        for step in range(steps):
            decay = (1 + np.cos(np.pi * step / steps)) / 2
            model.optimizer.learning_rate = learning_rate * decay
            rows = [rng.integers(len(x), size=BATCH_SIZE // len(domains)) for x, _ in domains]
            parts = [(x[i], y[i]) for (x, y), i in zip(domains, rows, strict=True)]
            images, labels = map(np.concatenate, zip(*parts, strict=True))
            for name in self._flips:
                is_flipped = rng.random(len(images)) < 0.5
                images[is_flipped] = _FLIPS[name](images[is_flipped])
            model.train_on_batch(images, labels)


def fit_probe(domains: Sequence[LabeledImages]) -> LogisticRegression:
    """Return a logistic regression on features, in which each domain has the same total weight."""
    features, labels = map(np.concatenate, zip(*domains, strict=True))
    weights = np.concatenate([np.full(len(y), 1 / len(y)) for _, y in domains])
    probe = LogisticRegression(class_weight="balanced", max_iter=300)
    return probe.fit(features, labels, weights)
