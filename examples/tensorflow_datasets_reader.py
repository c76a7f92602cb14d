"""Read two domains with TensorFlow Datasets, and adapt from one to the other.

It needs the `datasets` and `demo` extras. To download nothing, it builds two TFDS datasets from
the demo's digits. A catalog name, such as "svhn_cropped", works in the same call.
"""

import tempfile

import keras
import numpy as np
import tensorflow_datasets as tfds

import keras_fact as kf
from keras_fact.experiments import demo
from keras_fact.experiments.networks import digits_network

(mnist_images, mnist_labels), uci_images, uci_test = demo.load()


class SmallMnist(tfds.core.GeneratorBasedBuilder):
    """Defining a builder registers it, here as "small_mnist"."""

    VERSION = tfds.core.Version("1.0.0")
    splits = (("train", (mnist_images[::2], mnist_labels[::2])),)

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(16, 16, 1)),
            "label": tfds.features.ClassLabel(names=list("0123456789")),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager):
        return {name: self._generate_examples(*data) for name, data in self.splits}

    def _generate_examples(self, images, labels):
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            yield index, {"image": np.uint8(np.clip(image, 0, 255)), "label": int(label)}


class UciDigits(SmallMnist):
    """TFDS marks a withheld label as -1."""

    splits = (("train", (uci_images, [-1] * len(uci_images))), ("test", uci_test))


with tempfile.TemporaryDirectory() as data_dir:
    options = {"image_size": 16, "channels": 1, "data_dir": data_dir, "try_gcs": False}
    source, target = kf.data.from_tfds(["small_mnist", "uci_digits"], **options)
    test = kf.data.from_tfds("uci_digits", split="test", **options)

trainer = kf.Trainer(digits_network((16, 16, 1)), [kf.objectives.MEC()], guard=False)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
trainer.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
trainer.fit(kf.data.pair(source, target, batch_size=32), epochs=3)

scores = trainer.evaluate(test.batch(128), domain="target", return_dict=True)
