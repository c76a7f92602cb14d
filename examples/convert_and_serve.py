"""Add the layers to a trained model, adapt it, export it, and call it with a PNG file."""

import tempfile

import keras
import tensorflow as tf
from keras import layers

import keras_fact as kf
from keras_fact.experiments import demo

source, target, test = demo.load()

# A model that uses only stock layers.
model = keras.Sequential([keras.Input((16, 16, 1)), layers.Rescaling(1 / 255)])
for stack in (
    [layers.Conv2D(16, 5, strides=2, padding="same"), layers.BatchNormalization(), layers.ReLU()],
    [layers.Conv2D(48, 3, padding="same"), layers.BatchNormalization(), layers.ReLU()],
    [layers.MaxPooling2D(), layers.Flatten()],
    [layers.Dense(100), layers.BatchNormalization(), layers.ReLU()],
    [layers.Dense(10), layers.BatchNormalization(), layers.Softmax()],
):
    for layer in stack:
        model.add(layer)
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(*source, epochs=3)

# Both sets have about equally many of each digit, so no guard against label shift is needed.
trainer = kf.Trainer(kf.convert(model, source), [kf.objectives.MEC()], guard=False)
trainer.compile(
    keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"]
)
trainer.fit(kf.data.pair(source, target, batch_size=32), epochs=4)
scores = trainer.evaluate(*test, domain="target", return_dict=True)

with tempfile.TemporaryDirectory() as directory:
    kf.export_for_serving(kf.fold(trainer), f"{directory}/1", class_names=list("0123456789"))
    served = tf.saved_model.load(f"{directory}/1")
    outputs = served.serve_encoded([tf.io.encode_png(test[0][0].astype("uint8"))])
    print(
        "The file shows a",
        outputs["class_names"][0, tf.argmax(outputs["probabilities"][0])].numpy(),
    )
