"""Adapt a classifier built on a keras-cv backbone. It needs the `keras-cv` and `demo` extras."""

import keras
import keras_cv

import keras_fact as kf
from keras_fact.experiments import demo

source, target, test = demo.load()

backbone = keras_cv.models.ResNetBackbone(
    stackwise_filters=[64],
    stackwise_blocks=[1],
    stackwise_strides=[1],
    block_type="basic_block",
    include_rescaling=True,
    input_shape=(16, 16, 1),
)
head = [keras.layers.Flatten(), keras.layers.Dense(10, activation="softmax")]
model = keras.Sequential([keras.Input((16, 16, 1)), backbone, *head])
model.compile("adam", "sparse_categorical_crossentropy")
model.fit(*source, epochs=3)

trainer = kf.Trainer(kf.convert(model, source), [kf.objectives.MEC()])
trainer.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
trainer.fit(kf.data.pair(source, target, batch_size=32), epochs=2)

scores = trainer.evaluate(*test, domain="target", return_dict=True)
