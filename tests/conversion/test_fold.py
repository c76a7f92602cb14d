import functools

import keras
import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.layers import DomainWhitening, FourierAmplitudeMix, RandomAffineBlur
from keras_fact.models import ModelMetadata, PreprocessingSpec, get_metadata, graph, set_metadata
from keras_fact.objectives import MEC
from tests import reference
from tests.conversion.networks import (
    WrapperLayer,
    assert_same_outputs,
    create_branched_model,
    create_sequential_model,
)
from tests.helpers import (
    SHAPE,
    assert_close,
    create_classifier,
    create_images,
    create_paired_batch,
    fit_model,
    needs_tensorflow,
    run_python,
)
from tests.training.trainers import create_eager_trainer


@functools.cache
def get_adapted_trainer():
    trainer = create_eager_trainer(
        kf.convert(create_sequential_model(), create_images(32)), [MEC()]
    )
    fit_model(trainer, *create_paired_batch(), epochs=2)
    return trainer


def get_layer_types(model):
    return [type(call.layer).__name__ for call in graph.get_calls(model)]


@pytest.mark.slow
def test_each_domain_folds_to_its_own_outputs():
    trainer, (x, y) = get_adapted_trainer(), create_paired_batch()
    assert get_layer_types(kf.fold(trainer)) == [
        "Conv2D",
        "ReLU",
        "Conv2D",
        "ReLU",
        "Flatten",
        "Dense",
    ]
    for domain in x:
        logits = kf.fold(trainer, domain=domain).predict(x[domain], verbose=0)
        expected = trainer.evaluate(x[domain], y, domain=domain, verbose=0)
        assert_close(reference.compute_cross_entropy(logits, y).mean(), expected)


def test_folding_a_default_conversion_adds_no_parameters():
    model = create_branched_model()
    folded = kf.fold(kf.convert(model, create_images(64)), domain="source")
    assert_same_outputs(folded, model, create_images(8))
    assert not {"Dropout", "RandomFlip"} & set(get_layer_types(folded))
    assert get_layer_types(folded).count("BatchNormalization") == 4
    assert folded.count_params() < model.count_params()


def test_augmenters_are_dropped_but_integer_pixels_are_still_cast():
    stack = [FourierAmplitudeMix(), keras.Sequential([RandomAffineBlur()]), layers.Conv2D(2, 1)]
    model = keras.Sequential([keras.Input(SHAPE, dtype="uint8"), *stack])
    assert_same_outputs(kf.fold(model), model, np.uint8(255 * create_images(4)))


def test_whitening_inside_a_custom_layer_raises():
    with pytest.raises(ValueError, match="inside the custom layer 'box'"):
        kf.fold(create_classifier(WrapperLayer(DomainWhitening(2), name="box")))


@pytest.mark.parametrize("create_model", [create_sequential_model, create_branched_model])
def test_a_reloaded_folded_model_keeps_its_metadata(create_model, tmp_path):
    model = create_model()
    preprocessing = PreprocessingSpec((6, 5), "crop", False, 12, (1 / 255, 0))
    set_metadata(model, ModelMetadata(preprocessing, ("z/y", "café", "a"), "multi_label", True))
    folded = kf.fold(model)
    folded.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (
        get_metadata(loaded) == get_metadata(kf.convert(loaded, layers=[])) == get_metadata(model)
    )
    assert kf.fold(loaded).name == folded.name


SERVING_SCRIPT = """
import sys
sys.modules["keras_fact"] = None
import keras, numpy as np, tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from onnxruntime import InferenceSession

directory = sys.argv[1]
x, expected = np.load(f"{directory}/case.npz").values()
lite = Interpreter(f"{directory}/model.tflite").get_signature_runner()
onnx = InferenceSession(f"{directory}/model.onnx")
folded, unfolded = (tf.saved_model.load(f"{directory}/{name}") for name in ("folded", "unfolded"))
runtimes = [
    keras.saving.load_model(f"{directory}/model.keras"),
    folded.serve,
    unfolded.serve,
    lambda x: lite(**dict.fromkeys(lite.get_input_details(), x)).popitem()[1],
    lambda x: onnx.run(None, {onnx.get_inputs()[0].name: x})[0],
]
for predict in runtimes:
    for row_count in 1, 8, 3:
        np.testing.assert_allclose(predict(x[:row_count]), expected[:row_count], atol=1e-4)
        np.testing.assert_array_equal(predict(x[:row_count]), predict(x[:row_count]))
"""


@pytest.mark.slow
@needs_tensorflow
def test_every_format_serves_the_adapted_predictions_without_the_library(tmp_path):
    trainer, x = get_adapted_trainer(), create_paired_batch()[0]["target"]
    np.savez(tmp_path / "case.npz", x, trainer.predict(x, verbose=0))
    trainer.export(tmp_path / "unfolded", verbose=False)
    folded = kf.fold(trainer)
    folded.save(tmp_path / "model.keras")
    folded.export(tmp_path / "folded", verbose=False)
    folded.export(str(tmp_path / "model.tflite"), format="litert", verbose=False)
    folded.export(tmp_path / "model.onnx", format="onnx", verbose=False)
    run_python("-c", SERVING_SCRIPT, tmp_path)
