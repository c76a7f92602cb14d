"""These tests require the `vision` extra, and download two models from Hugging Face."""

from unittest import mock

import keras
import numpy as np
import pytest
from PIL import Image

import keras_fact as kf
from keras_fact.adaptation.checkpoints import hash_inputs
from keras_fact.adaptation.features.extractor import find_linear_head
from keras_fact.models import backbones, graph
from keras_fact.objectives import FACT
from tests import reference
from tests.conversion.networks import assert_same_outputs
from tests.helpers import assert_close, create_images, create_trainer, fit_model, write_images

keras_hub = pytest.importorskip("keras_hub")


@pytest.mark.slow
def test_a_pretrained_classifier_keeps_its_preprocessing(tmp_path):
    preset = "hf://timm/resnet18.tv_in1k"
    model = keras_hub.models.ImageClassifier.from_preset(preset, num_classes=4)
    model.preprocessor.image_size = (64, 64)
    x = 255 * create_images(4, shape=(40, 50, 3))
    converted = kf.convert(model, x)
    folded = kf.fold(converted, domain="source")
    for candidate in converted, folded:
        assert_same_outputs(candidate, model, x)
    assert all(
        type(layer).__module__.startswith("keras.") for layer in graph.flatten_layers(folded)
    )

    trainer = create_trainer(model, [FACT()], keras.optimizers.SGD(1e-4))
    fit_model(trainer, x, np.arange(4))
    trainer.save(tmp_path / "trainer.keras")
    loaded = keras.saving.load_model(tmp_path / "trainer.keras")
    assert_close(loaded.predict(x, verbose=0), model.predict(x, verbose=0), 1e-4)
    assert loaded.teacher_model().preprocessor.image_size == (64, 64)


@pytest.mark.slow
def test_dinov2_is_frozen_saves_and_folds(tmp_path):
    model = backbones.load_preset("hf://facebook/dinov2-small", (28, 28), 3)
    # `train` records this before it starts.
    assert hash_inputs(model, [], None, None) == hash_inputs(model, [], None, None)
    backbones.freeze_transformer(model)
    x, y = (255 * create_images(18, shape=(28, 28, 3))).astype("uint8"), np.arange(18) % 3
    result = kf.compare(model, (x, y), x)
    result.models["source only"].save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert find_linear_head(loaded).units == 3
    cached = result.task.predictor.predict_outputs(result.models["source only"], x)
    assert_close(kf.fold(loaded).predict(x, verbose=0), cached, 1e-2)


def test_a_vision_transformer_gets_whitening_and_keeps_its_outputs():
    sizes = {"num_layers": 1, "num_heads": 2, "hidden_dim": 8, "mlp_dim": 8}
    backbone = keras_hub.models.ViTBackbone(image_shape=(8, 8, 3), patch_size=4, **sizes)
    model, x = keras_hub.models.ViTImageClassifier(backbone, 3), create_images(32, shape=(8, 8, 3))
    converted = kf.convert(model, x)
    assert any(
        isinstance(layer, kf.layers.DomainWhitening) for layer in graph.flatten_layers(converted)
    )
    for candidate in converted, kf.fold(converted):
        assert_same_outputs(candidate, model, x)


def test_a_preset_is_normalized_as_its_publisher_specifies(tmp_path):
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": [0.5], "image_std": [0.25]}')
    assert_close(backbones._read_rescaling(str(tmp_path)), [[4 / 255], [-2]])
    sizes = {"num_layers": 1, "num_heads": 2, "hidden_dim": 8, "mlp_dim": 8}
    backbone = keras_hub.models.ViTBackbone(image_shape=(8, 8, 3), patch_size=4, **sizes)
    preprocessor = keras_hub.models.ViTImageClassifierPreprocessor()
    model = keras_hub.models.ViTImageClassifier(backbone, 3, preprocessor)
    with pytest.raises(ValueError, match="no pixel normalization"):
        kf.convert(model, 255 * create_images(4, shape=(8, 8, 3)))


def test_a_cropping_bicubic_preset_compiles_and_is_served_with_the_readers_resize_mode(tmp_path):
    import tensorflow as tf

    backbone = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    converter = keras_hub.layers.ResNetImageConverter((8, 8), 1 / 255, interpolation="bicubic")
    preprocessor = keras_hub.models.ResNetImageClassifierPreprocessor(converter)
    model = keras_hub.models.ResNetImageClassifier(backbone, 3, preprocessor)
    pixels = np.zeros((8, 24, 3), "uint8")
    pixels[:, :8] = 255
    source = kf.data.from_folders(
        write_images(tmp_path / "a", "1.png", image=Image.fromarray(pixels)), 8
    )
    x = np.float32(list(source) * 2)

    converted = kf.convert(model, source)
    assert_close(tf.function(converted, jit_compile=True)(x), model.predict(x, verbose=0), 1e-3)
    for index, candidate in enumerate([model, kf.fold(converted)]):
        kf.export_for_serving(candidate, tmp_path / str(index))
        served = tf.saved_model.load(tmp_path / str(index))
        outputs = served.serve_encoded([(tmp_path / "a" / "1.png").read_bytes()])["probabilities"]
        assert_close(outputs[0], reference.compute_softmax(model.predict(x, verbose=0))[0], 2e-3)


@pytest.mark.parametrize(
    ("error_name", "message"),
    [
        ("LocalEntryNotFoundError", "offline or unreachable"),
        ("GatedRepoError", "Request access"),
        ("RepositoryNotFoundError", "Check its name"),
        ("HFValidationError", "Check its name"),
    ],
)
def test_a_failed_download_names_its_cause(error_name, message):
    from huggingface_hub import errors

    error_class = getattr(errors, error_name)
    download = mock.patch(
        "huggingface_hub.hf_hub_download", side_effect=error_class.__new__(error_class)
    )
    with download, pytest.raises(ValueError, match=message):
        backbones.load_preset("hf://owner/model", (28, 28), 2)


def test_dinov2_refuses_a_size_that_is_not_square(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "dinov2"}')
    with pytest.raises(ValueError, match=r"square `image_size`.*28x56"):
        backbones.load_preset(str(tmp_path), (28, 56), 2)
