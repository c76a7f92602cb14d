"""A new method that owns state, in one file and with no change to `Trainer`."""

import keras
from keras import ops

import keras_fact as kf
from keras_fact.experiments import demo
from keras_fact.experiments.networks import digits_network
from keras_fact.objectives import Objective, View


@keras.saving.register_keras_serializable(package="examples")
class AlignedPseudoLabels(Objective):
    """Self-training on predictions that are divided by their own moving average.

    That is distribution alignment (Berthelot et al., 2020) with a uniform prior.
    """

    needs_target = True

    def build_state(self, output_count, feature_width):
        super().build_state(output_count, feature_width)
        uniform = keras.initializers.Constant(1 / output_count)
        self.mean_prediction = self.add_weight((output_count,), uniform, trainable=False)

    def views(self, source, target):
        return [View(target, "target"), View(self.augment(target), "target")]

    def penalty(self, clean_log_p, augmented_log_p):
        clean = ops.stop_gradient(ops.exp(clean_log_p))
        self.mean_prediction.assign(0.95 * self.mean_prediction + 0.05 * ops.mean(clean, axis=0))
        labels = ops.argmax(clean / self.mean_prediction, axis=-1)
        return -ops.take_along_axis(augmented_log_p, labels[:, None], axis=-1)


source, target, test = demo.load()

objective = AlignedPseudoLabels(ramp=0.5, augmenter=kf.layers.RandomAffineBlur(), name="aligned")
trainer = kf.Trainer(digits_network((16, 16, 1)), [objective], guard=False)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
trainer.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
trainer.fit(kf.data.pair(source, target, batch_size=32), epochs=1)

scores = trainer.evaluate(*test, domain="target", return_dict=True)
