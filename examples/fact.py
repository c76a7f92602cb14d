"""FACT: train on MNIST alone, for digits of a style that training never sees."""

import keras

import keras_fact as kf
from keras_fact.experiments import demo
from keras_fact.experiments.networks import digits_network

source, _, test = demo.load()

trainer = kf.Trainer(digits_network((16, 16, 1)), [kf.objectives.FACT()])
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
trainer.compile("adam", loss, metrics=["accuracy"])
trainer.fit(kf.data.pool(source, batch_size=32), epochs=2)

scores = trainer.evaluate(*test, return_dict=True)
