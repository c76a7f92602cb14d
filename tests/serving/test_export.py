import keras
import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.models import get_metadata, set_metadata
from keras_fact.objectives import FACT
from tests import reference
from tests.helpers import (
    assert_close,
    create_classifier,
    create_images,
    create_trainer,
    fit_model,
    write_images,
)

tf = pytest.importorskip("tensorflow")
from tests.serving.images import (  # noqa: E402
    create_smooth_image,
    decode_file,
    encode_image,
    encode_oriented_jpeg,
)

SHAPE = (8, 12, 3)


def create_model(shape=SHAPE, outputs=3, activation=None):
    stack = [
        layers.Conv2D(4, 3, activation="tanh"),
        kf.layers.DomainWhitening(),
        layers.GlobalMaxPooling2D(),
    ]
    return keras.Sequential([keras.Input(shape), *stack, layers.Dense(outputs, activation)])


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
    outputs, activation, to_probabilities, tmp_path
):
    model, names = (
        create_model(SHAPE, outputs, activation),
        ["café", "=1+1", "<b>"][: max(outputs, 2)],
    )
    kf.export_for_serving(model, tmp_path / "1", names, scale=1 / 255)
    signatures = tf.saved_model.load(tmp_path / "1").signatures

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
def test_bad_files_get_an_error_and_the_others_are_served(shape, tmp_path):
    model, file = create_model(shape), encode_image(create_smooth_image(20, 20), "PNG")
    set_metadata(model, get_metadata(model), unknown_threshold=1e9)
    kf.export_for_serving(model, tmp_path, scale=1 / 255)
    signatures = tf.saved_model.load(tmp_path).signatures
    files = tf.constant([b"text", file, file[:60], b""])
    result = signatures["serve_encoded_with_errors"](files=files)
    expected = signatures["serve_encoded"](files=files[1:2])["probabilities"]
    assert_close(result["probabilities"], expected * [[0], [1], [0], [0]])
    assert [bool(error) for error in result["errors"].numpy()] == [True, False, True, True]
    assert result["is_unknown"].numpy().tolist() == [False, True, False, False]
    with pytest.raises(tf.errors.InvalidArgumentError):
        signatures["serve_encoded"](files=files)


def test_a_variable_size_model_receives_oriented_images_without_resizing(tmp_path):
    model, files = create_model((None, None, 3)), [encode_oriented_jpeg(6), encode_oriented_jpeg(1)]
    kf.export_for_serving(model, tmp_path, scale=1 / 255)
    expected = [
        model(np.float32(decode_file(tf.constant(file), 3))[None] / 255)[0] for file in files
    ]
    served = tf.saved_model.load(tmp_path)
    assert_close(
        served.serve_encoded(files)["probabilities"], reference.compute_softmax(np.stack(expected))
    )


@pytest.mark.slow
def test_a_trainer_exports_its_student_and_overwriting_requires_the_argument(tmp_path):
    trainer, x = create_trainer(create_model(), [FACT()]), create_images(4, shape=SHAPE)
    fit_model(trainer, x, np.arange(4) % 3)
    kf.export_for_serving(create_model(), tmp_path / "1")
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


@pytest.mark.parametrize("is_small", [True, False])
def test_weights_are_constants_unless_the_graph_would_be_too_large(is_small, tmp_path, monkeypatch):
    monkeypatch.setattr(kf.serving.export, "_MAX_CONSTANT_COUNT", 10**6 if is_small else 10)
    model, x = create_model(), create_images(1, shape=SHAPE)
    kf.export_for_serving(model, tmp_path)
    served = tf.saved_model.load(tmp_path)
    assert_close(served.serve(x), model(x))
    assert len(served.signatures["serve"].variables) == (0 if is_small else 4 + 2 + 2)


@pytest.mark.slow
def test_an_export_uses_the_class_names_and_preprocessing_of_the_training_files(tmp_path):
    write_images(
        tmp_path / "images", "b/1.png", "a/1.png", "c/1.png", image=create_smooth_image(50, 31)
    )
    names = ["c", "a", "b"]
    source = kf.data.from_folders(tmp_path / "images", SHAPE[:2], class_names=names)
    trainer = create_trainer(kf.convert(create_model((None, None, 3))))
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
