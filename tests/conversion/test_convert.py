import keras
import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.layers import DomainWhitening
from keras_fact.models import graph
from keras_fact.objectives import MEC
from tests import reference
from tests.conversion.networks import (
    WrapperLayer,
    assert_same_outputs,
    create_branched_model,
    create_model_without_batch_norm,
    create_sequential_model,
)
from tests.helpers import (
    Mirror,
    assert_close,
    create_classifier,
    create_images,
    create_mirrored_strategy,
    create_paired_batch,
    create_trainer,
    fit_model,
    needs_tensorflow,
    to_numpy,
)


def get_whitening_layers(model):
    return {x.name: x for x in graph.flatten_layers(model) if isinstance(x, DomainWhitening)}


def is_batch_norm(layer):
    return isinstance(layer, layers.BatchNormalization)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("create_model", "options"),
    [
        (create_branched_model, {}),
        (create_branched_model, {"layers": is_batch_norm}),
        (create_branched_model, {"source": None}),
        (create_sequential_model, {"group_size": 3}),
        (create_model_without_batch_norm, {}),
    ],
)
def test_convert_and_fold_preserve_outputs_and_do_not_modify_the_original(
    create_model, options, tmp_path
):
    model, test_images = create_model(), create_images(8, seed=5)
    initial_state = model.get_weights(), model.to_json()
    converted = kf.convert(model, **{"source": create_images(64)} | options)
    assert get_whitening_layers(converted)
    assert not any(map(is_batch_norm, graph.flatten_layers(converted)))
    assert_same_outputs(converted, model, test_images)

    converted.save(tmp_path / "converted.keras")
    converted = keras.saving.load_model(tmp_path / "converted.keras")
    fit_model(
        create_trainer(
            converted, [MEC(augmenter=Mirror())], keras.optimizers.SGD(0.0), run_eagerly=True
        ),
        *create_paired_batch(),
    )
    assert not np.allclose(
        to_numpy(converted(test_images)), to_numpy(model(test_images, training=False)), atol=0.01
    )
    assert_same_outputs(kf.fold(converted), converted, test_images)
    assert_close(model.get_weights(), initial_state[0], 0)
    assert model.to_json() == initial_state[1]


@pytest.mark.parametrize("create_model", [create_sequential_model, create_model_without_batch_norm])
def test_the_first_training_batch_matches_the_original_outputs(create_model):
    model, x = create_model(), create_images(64, seed=3) ** 2
    converted = kf.convert(model, [x[:40], x[40:]])
    assert_close(converted(x, training=True), model(x, training=False), 1e-3)


def test_convert_preserves_nesting_and_trainability_and_selects_group_sizes():
    converted = kf.convert(create_branched_model(), create_images(64))
    base = converted.get_layer("base")
    assert not base.trainable
    assert not base.trainable_weights
    assert converted.get_layer("head_norm").trainable
    assert base.get_layer("stem").layers[1].group_size == 3
    assert sorted(layer.group_size for layer in get_whitening_layers(converted).values()) == [
        1
    ] * 7 + [3, 3]
    assert converted.get_layer("head_norm").output.shape == (None, 8)

    whitening_layers = get_whitening_layers(
        kf.convert(create_branched_model(), create_images(64), layers="after_depthwise")
    )
    assert [name for name, layer in whitening_layers.items() if layer.group_size > 1] == [
        "after_depthwise"
    ]


@needs_tensorflow
def test_a_sorted_or_infinite_stream_is_sampled_uniformly():
    import tensorflow as tf

    x = create_images(6000) + np.linspace(0, 10, 6000, dtype="float32")[:, None, None, None]
    stream = tf.data.Dataset.from_tensor_slices((x, np.zeros(6000)))
    for source in stream, stream.batch(50).repeat():
        layer = kf.convert(create_classifier(layers.BatchNormalization()), source).layers[0]
        assert_close(layer.moving_mean[0], reference.compute_moments(x, 1)[0], 0.1)


@pytest.mark.slow
@needs_tensorflow
def test_convert_works_in_a_strategy_scope():
    model = create_sequential_model()
    with create_mirrored_strategy(2).scope():
        converted = kf.convert(model, create_images(32))
        trainer = create_trainer(converted, [MEC(augmenter=Mirror())])
    assert_same_outputs(converted, model, create_images(8))
    assert fit_model(trainer, *create_paired_batch())["skipped_batches"] == [0]


def test_batch_normalization_inside_a_custom_layer_warns():
    model = create_classifier(
        layers.BatchNormalization(), WrapperLayer(layers.BatchNormalization(), name="box")
    )
    with pytest.warns(UserWarning, match=r"inside the custom layers \['box'\]"):
        assert_same_outputs(kf.convert(model), model, create_images(8))


class Subclassed(keras.Model):
    def call(self, x):
        return x


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: kf.convert(Subclassed()), "Sequential or Functional"),
        (lambda: kf.convert(keras.Sequential([layers.Dense(2)])), "no known input shape"),
        (lambda: kf.convert(create_model_without_batch_norm()), "Pass `source`"),
        (
            lambda: kf.convert(create_sequential_model(), create_images(4), layers=["typo"]),
            r"names \['typo'\]",
        ),
        (
            lambda: kf.convert(create_sequential_model(), create_images(4), layers=lambda _: False),
            "chose no layer",
        ),
        (lambda: kf.convert(create_sequential_model(), create_images(0)), "is empty"),
        (lambda: kf.convert(create_sequential_model(), np.nan * create_images(4)), "NaN"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(invalid_call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        invalid_call()
