"""Whitening layers and `MEC()`: adapt from MNIST to the UCI digits, without their labels."""

import keras
from keras import layers

import keras_fact as kf
from keras_fact.experiments import demo

source, target, test = demo.load()

# `DomainWhitening` goes where `BatchNormalization` would.
classifier = keras.Sequential(
    [
        keras.Input((16, 16, 1)),
        layers.Rescaling(1 / 255),
        layers.Conv2D(16, 5, strides=2, padding="same"),
        kf.layers.DomainWhitening(group_size=4),
        layers.ReLU(),
        layers.Conv2D(48, 3, padding="same"),
        kf.layers.DomainWhitening(group_size=1),
        layers.ReLU(),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dense(100),
        kf.layers.DomainWhitening(group_size=1),
        layers.ReLU(),
        layers.Dense(10),
        kf.layers.DomainWhitening(group_size=1),
        layers.Softmax(),
    ]
)

# Both sets have about equally many of each digit, so no guard against label shift is needed.
trainer = kf.Trainer(classifier, [kf.objectives.MEC()], guard=False)
trainer.compile(
    keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy", metrics=["accuracy"]
)
trainer.fit(kf.data.pair(source, target, batch_size=32), epochs=4)

scores = trainer.evaluate(*test, domain="target", return_dict=True)
