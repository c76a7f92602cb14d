"""FACT with DWT-MEC: the source images also borrow the target's style."""

import keras

import keras_fact as kf
from keras_fact.experiments import demo
from keras_fact.experiments.networks import digits_network

source, target, test = demo.load()

# Both sets have about equally many of each digit, so no guard against label shift is needed.
trainer = kf.Trainer(
    digits_network((16, 16, 1)), [kf.objectives.FACT(), kf.objectives.MEC()], guard=False
)
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
trainer.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])
trainer.fit(kf.data.pair(source, target, batch_size=32), epochs=3)

scores = trainer.evaluate(*test, domain="target", return_dict=True)
