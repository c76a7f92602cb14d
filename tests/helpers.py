"""Small models, data and comparisons that many tests share."""

import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers, ops
from PIL import Image

import keras_fact as kf
from keras_fact.layers import DomainWhitening

ROOT = Path(__file__).parent.parent
SHAPE = (6, 5, 2)
CLASS_COUNT = 3
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
needs_tensorflow = pytest.mark.skipif(not ON_TENSORFLOW, reason="a TensorFlow feature")


@keras.saving.register_keras_serializable(package="tests")
class Mirror(layers.Layer):
    """An augmenter with no randomness."""

    def call(self, images):
        return 0.8 * ops.flip(images, axis=2)


def mirror_images(images):
    return 0.8 * images[:, :, ::-1]


def create_images(count, seed=0, shape=SHAPE):
    return np.random.default_rng(seed).uniform(size=(count, *shape)).astype("float32")


def create_labeled_batch(count=8):
    return create_images(count), np.arange(count) % CLASS_COUNT


def create_paired_batch(count=8):
    x, y = create_labeled_batch(count)
    return {"source": x, "target": 2 * create_images(count, seed=1) + 1}, y


def create_classifier(*hidden_layers, outputs=CLASS_COUNT, activation=None, shape=SHAPE):
    keras.utils.set_random_seed(1)
    head = [layers.Flatten(), layers.Dense(outputs, activation)]
    return keras.Sequential([keras.Input(shape), *hidden_layers, *head])


def create_whitening_classifier(*extra_layers, **settings):
    keras.utils.set_random_seed(2)
    convolution = layers.Conv2D(4, 3, use_bias=False)
    return create_classifier(
        convolution, DomainWhitening(2, **settings), layers.Activation("tanh"), *extra_layers
    )


def create_trainer(
    model, objectives=(), optimizer=None, loss=None, momentum=0.9995, guard=False, **options
):
    # The guard takes time to trace, and would change the expected values.
    trainer = kf.Trainer(model, objectives, teacher_momentum=momentum, guard=guard)
    loss = loss or keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    trainer.compile(optimizer or keras.optimizers.SGD(0.05), loss, **options)
    return trainer


def create_deterministic_objectives():
    """Return FACT and MEC with an augmenter that gives the same views on any device."""
    return [kf.objectives.FACT(augmenter=Mirror()), kf.objectives.MEC(augmenter=Mirror())]


def fit_model(trainer, x, y=None, **options):
    return trainer.fit(x, y, **{"verbose": 0, "shuffle": False} | options).history


def to_numpy(x):
    return ops.convert_to_numpy(x)


def get_values(variables):
    return [variable.numpy() for variable in variables]


def get_learned_state(trainer):
    return get_values([*trainer.classifier.weights, *trainer.teacher.shadows])


def assert_close(actual, expected, tolerance=1e-5):
    for a, b in zip(keras.tree.flatten(actual), keras.tree.flatten(expected), strict=True):
        np.testing.assert_allclose(to_numpy(a), to_numpy(b), tolerance, tolerance, equal_nan=False)


def compute_gradient(function, x):
    if not ON_TENSORFLOW:
        import jax

        return to_numpy(jax.grad(function)(ops.convert_to_tensor(x)))
    import tensorflow as tf

    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return to_numpy(tf.convert_to_tensor(tape.gradient(y, x)))


def create_mirrored_strategy(replica_count):
    import tensorflow as tf

    # Strategies in one process would otherwise use the same collective operation keys.
    tf.distribute.MirroredStrategy._collective_key_base += 100_000
    return tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(replica_count)])


def start_python(*arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **output)


def wait_for_process(process, expected_code=0):
    try:
        output, _ = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == expected_code, output
    return output


def run_python(*arguments, **environment):
    return wait_for_process(start_python(*arguments, **environment))


def create_worker_environments(worker_count):
    if worker_count == 1:
        return [{}]
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(worker_count)
        ]
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in sockets]}
    tasks = [{"type": "worker", "index": index} for index in range(worker_count)]
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]


def create_blobs(class_weights, count=400, seed=0):
    """Return images and labels of four separable classes, each brightest in one corner."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, count, p=np.divide(class_weights, sum(class_weights)))
    corners = np.eye(4)[labels].reshape(-1, 2, 2, 1).repeat(4, axis=1).repeat(4, axis=2)
    return np.float32(corners + rng.normal(0, 0.5, corners.shape)), labels


def create_blob_classifier(normalization=layers.BatchNormalization):
    stack = [layers.Conv2D(8, 4, 4), normalization(momentum=0.9), layers.ReLU(), layers.Flatten()]
    stack += [layers.Dense(16), normalization(momentum=0.9), layers.ReLU(), layers.Dense(4)]
    return keras.Sequential([keras.Input((8, 8, 1)), *stack])


def create_corner_classifier(order, *hidden_layers):
    """Return a linear model of `create_blobs`, which gives the class `order[i]` to corner i."""
    model = create_classifier(*hidden_layers, outputs=4, shape=(8, 8, 1))
    corners = np.eye(4).reshape(2, 2, 4).repeat(4, axis=0).repeat(4, axis=1).reshape(64, 4)
    # A zero bias would mark the head as new.
    model.layers[-1].set_weights([corners @ np.eye(4)[list(order)] / 4, np.ones(4)])
    return model


@functools.cache
def get_trained_blob_classifier():
    keras.utils.set_random_seed(0)
    model = create_blob_classifier()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss)
    fit_model(model, *create_blobs([1] * 4), epochs=8)
    return model


def compute_accuracy(model, x, y):
    return np.mean(to_numpy(model(x)).argmax(-1) == y)


def write_images(root, *names, image=None, **options):
    """Write `image` under each name. The default is a gray image that holds the name's index."""
    for index, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        content = image or Image.new("L", (5 + index, 7), index)
        content.save(root / name, **{"format": "PNG"} | options)
    return root


def write_blob_images(root, class_names, scale=50, offset=80, count=80):
    """Write `create_blobs` as PNG files, in one directory for each of the four `class_names`."""
    for index, (image, label) in enumerate(zip(*create_blobs([1] * 4, count), strict=True)):
        pixels = np.uint8(np.clip(scale * image[..., 0] + offset, 0, 255))
        write_images(root, f"{class_names[label]}/{index}.png", image=Image.fromarray(pixels))
    return root


def encode_wide_png(values):
    """Return a 16-bit RGB PNG file, which Pillow cannot write."""
    import tensorflow as tf

    return tf.io.encode_png(np.uint16(values)).numpy()


def read_label_names(dataset):
    return [dataset.class_names[label] for _, label in dataset]


def read_labels(dataset):
    return [int(label) for _, label in dataset]


def create_disks(count, size=16, seed=0, contrast=100, brightness=60):
    """Return noisy uint8 images of one bright disk each, and their masks."""
    rng, grid = np.random.default_rng(seed), np.indices((size, size))
    centers = rng.uniform(0.25 * size, 0.75 * size, (count, 2, 1, 1))
    masks = np.linalg.norm(grid - centers, axis=1) < size / 5
    images = brightness + contrast * (masks[..., None] + rng.normal(0, 0.1, (*masks.shape, 1)))
    return np.uint8(np.clip(images, 0, 255)), np.int32(masks)


def create_segmenter(outputs=2, activation=None, size=None):
    """Return a network with a skip connection, which takes even sizes."""
    images = keras.Input((size, size, 1))
    x = layers.Conv2D(8, 3, padding="same")(layers.Rescaling(1 / 255)(images))
    x = layers.ReLU()(layers.BatchNormalization(momentum=0.8)(x))
    coarse = layers.Conv2D(4, 3, padding="same")(layers.MaxPooling2D()(x))
    x = layers.Concatenate()([x, layers.UpSampling2D()(coarse)])
    return keras.Model(images, layers.Conv2D(outputs, 1, activation=activation)(x))


@functools.cache
def get_trained_segmenter():
    keras.utils.set_random_seed(0)
    model = create_segmenter()
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.02), loss)
    fit_model(model, *create_disks(64), batch_size=16, epochs=20)
    return model


def compute_dice(predicted, masks):
    return (
        2 * np.sum((predicted == 1) & (masks == 1)) / (np.sum(predicted == 1) + np.sum(masks == 1))
    )


def create_bars(count, seed=0, contrast=100, brightness=60, max_angle=45):
    """Return noisy uint8 images of a bar through the center, and its angle in degrees."""
    rng, (rows, columns) = np.random.default_rng(seed), np.indices((12, 12)) - 5.5
    angles = np.float32(rng.uniform(-45, max_angle, count))
    radians = np.radians(angles)[:, None, None]
    bars = np.exp(-((rows * np.cos(radians) - columns * np.sin(radians)) ** 2) / 2)[..., None]
    return np.uint8(
        np.clip(brightness + contrast * (bars + rng.normal(0, 0.05, bars.shape)), 0, 255)
    ), angles


def create_regressor():
    stack = [
        layers.Rescaling(1 / 255),
        layers.Conv2D(8, 3, 2),
        layers.BatchNormalization(momentum=0.8),
    ]
    stack += [layers.ReLU(), layers.Flatten(), layers.Dense(1)]
    return keras.Sequential([keras.Input((12, 12, 1)), *stack])
