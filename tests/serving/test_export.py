import functools

import keras
import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.objectives import FACT
from tests import reference
from tests.helpers import (
    assert_close,
    create_classifier,
    create_images,
    fit_model,
    write_images,
)
from tests.training.trainers import create_eager_trainer

tf = pytest.importorskip("tensorflow")
from tests.serving.images import (  # noqa: E402
    create_smooth_image,
    decode_file,
    encode_image,
    encode_oriented_jpeg,
)

SHAPE = (8, 12, 3)
CLASS_NAMES = ["café", "=1+1", "<b>"]


def create_model(shape=SHAPE, outputs=3, activation=None):
    stack = [
        layers.Conv2D(4, 3, activation="tanh"),
        kf.layers.DomainWhitening(),
        layers.GlobalMaxPooling2D(),
    ]
    return keras.Sequential([keras.Input(shape), *stack, layers.Dense(outputs, activation)])


@pytest.fixture(scope="module")
def export_model(tmp_path_factory):
    """Return a function that gives a model and its loaded export. Tests share each result."""

    @functools.cache
    def export(shape, outputs, activation):
        model, path = create_model(shape, outputs, activation), tmp_path_factory.mktemp("export")
        kf.export_for_serving(model, path, CLASS_NAMES[: max(outputs, 2)], scale=1 / 255)
        return model, tf.saved_model.load(path)

    return export


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outputs", "activation", "to_probabilities"),
    [
        (3, None, reference.compute_softmax),
        (3, "softmax", np.array),
        (3, "sigmoid", np.array),
        (1, "sigmoid", lambda p: np.hstack([1 - p, p])),
    ],
)
def test_files_of_any_size_give_probabilities_and_names(
    outputs, activation, to_probabilities, export_model
):
    model, served = export_model(SHAPE, outputs, activation)
    signatures, names = served.signatures, CLASS_NAMES[: max(outputs, 2)]

    pil_images = [create_smooth_image(8, 12), create_smooth_image(50, 31)]
    x = np.stack(
        [tf.image.resize(np.array(p), SHAPE[:2], antialias=True) / 255 for p in pil_images]
    )
    expected = model.predict(x, verbose=0)
    assert_close(signatures["serving_default"](images=x)["output_0"], expected)
    result = signatures["serve_encoded"](
        files=tf.constant([encode_image(p, "PNG") for p in pil_images])
    )
    assert_close(result["probabilities"], to_probabilities(expected))
    assert result["class_names"].numpy().tolist() == [[name.encode() for name in names]] * 2


@pytest.mark.parametrize("shape", [SHAPE, (None, None, 3)])
def test_bad_files_get_an_error_and_the_others_are_served(shape, export_model):
    signatures = export_model(shape, 3, None)[1].signatures
    file = encode_image(create_smooth_image(20, 20), "PNG")
    files = tf.constant([b"text", file, file[:60], b""])
    result = signatures["serve_encoded_with_errors"](files=files)
    expected = signatures["serve_encoded"](files=files[1:2])["probabilities"]
    assert_close(result["probabilities"], expected * [[0], [1], [0], [0]])
    assert [bool(error) for error in result["errors"].numpy()] == [True, False, True, True]
    assert sorted(result) == ["class_names", "errors", "probabilities"]
    with pytest.raises(tf.errors.InvalidArgumentError):
        signatures["serve_encoded"](files=files)


def test_a_variable_size_model_receives_oriented_images_without_resizing(export_model):
    model, served = export_model((None, None, 3), 3, None)
    files = [encode_oriented_jpeg(6), encode_oriented_jpeg(1)]
    expected = [
        model(np.float32(decode_file(tf.constant(file), 3))[None] / 255)[0] for file in files
    ]
    assert_close(
        served.serve_encoded(files)["probabilities"], reference.compute_softmax(np.stack(expected))
    )


@pytest.mark.slow
def test_a_trainer_exports_its_student_and_overwriting_requires_the_argument(tmp_path):
    trainer, x = create_eager_trainer(create_model(), [FACT()]), create_images(4, shape=SHAPE)
    fit_model(trainer, x, np.arange(4) % 3)
    tf.saved_model.save(tf.Module(), tmp_path / "1")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        kf.export_for_serving(trainer, tmp_path / "1")
    with pytest.raises(FileExistsError, match="not empty"):
        kf.export_for_serving(trainer, tmp_path, overwrite=True)
    with pytest.raises(ValueError, match="3 classes, but `class_names` has 2"):
        kf.export_for_serving(trainer, tmp_path / "1", ["a", "b"], overwrite=True)
    kf.export_for_serving(trainer, tmp_path / "1", overwrite=True)
    served = tf.saved_model.load(tmp_path / "1")
    assert_close(served.serve(x), trainer.predict(x, verbose=0))
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


def test_weights_are_constants_unless_the_graph_would_be_too_large(
    export_model, tmp_path, monkeypatch
):
    (model, with_constants), x = export_model(SHAPE, 3, None), create_images(1, shape=SHAPE)
    monkeypatch.setattr(kf.serving.export, "_MAX_CONSTANT_COUNT", 10)
    kf.export_for_serving(model, tmp_path)
    for served, variable_count in (with_constants, 0), (tf.saved_model.load(tmp_path), 4 + 2 + 2):
        assert_close(served.serve(x), model(x))
        assert len(served.signatures["serve"].variables) == variable_count


@pytest.mark.slow
def test_an_export_uses_the_class_names_and_preprocessing_of_the_training_files(tmp_path):
    write_images(
        tmp_path / "images", "b/1.png", "a/1.png", "c/1.png", image=create_smooth_image(50, 31)
    )
    names = ["c", "a", "b"]
    source = kf.data.from_folders(tmp_path / "images", SHAPE[:2], class_names=names)
    trainer = create_eager_trainer(kf.convert(create_model((None, None, 3))))
    fit_model(trainer, kf.data.pool(source, 3))
    trainer.classifier.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")

    with pytest.raises(ValueError, match="classes are 'c', 'a', 'b', in that order"):
        kf.export_for_serving(model, tmp_path / "1", sorted(names))
    kf.export_for_serving(kf.fold(model), tmp_path / "1")
    served = tf.saved_model.load(tmp_path / "1")
    outputs = served.serve_encoded([encode_image(create_smooth_image(50, 31), "PNG")])
    assert outputs["class_names"].numpy().tolist() == [[b"c", b"a", b"b"]]
    expected = reference.compute_softmax(model(np.float32([next(iter(source))[0]])))
    assert_close(outputs["probabilities"], expected, 0.02)
    assert served.serve(create_images(1, shape=(5, 5, 3))).shape == (1, 3)


@pytest.mark.slow
def test_the_training_value_range_is_applied_or_required(tmp_path):
    model, x = (
        create_model(),
        np.float32([create_smooth_image(8, 12), create_smooth_image(8, 12).rotate(180)]) / 127.5
        - 1,
    )
    linear_model = create_classifier(kf.layers.DomainWhitening(1), shape=SHAPE)
    linear_model(x, training=True)
    for candidate in linear_model, kf.fold(linear_model):
        with pytest.raises(ValueError, match="Pass `scale` and `offset`"):
            kf.export_for_serving(candidate, tmp_path)
    kf.export_for_serving(kf.convert(model, x), tmp_path)
    outputs = tf.saved_model.load(tmp_path).serve_encoded(
        [encode_image(create_smooth_image(8, 12), "PNG")]
    )
    assert_close(outputs["probabilities"], reference.compute_softmax(model(x[:1])), 1e-4)


@pytest.mark.slow
def test_a_mixed_precision_regression_is_served_as_float32_values(tmp_path):
    stack = [layers.Flatten(), layers.Dense(2, dtype="mixed_bfloat16")]
    model = keras.Sequential([keras.Input(SHAPE), *stack])
    model.compile("sgd", "mse")
    kf.export_for_serving(kf.fold(model), tmp_path)
    outputs = tf.saved_model.load(tmp_path).serve_encoded(
        [encode_image(create_smooth_image(8, 12), "PNG")]
    )
    kernel, bias = model.get_weights()
    assert list(outputs) == ["values"]
    assert_close(
        outputs["values"],
        np.float64(create_smooth_image(8, 12)).reshape(1, -1) @ kernel + bias,
        1e-4,
    )
