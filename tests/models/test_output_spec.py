import keras
import pytest
from keras import layers, losses, ops

import keras_fact as kf
from keras_fact.models.output_spec import OutputSpec
from tests.helpers import SHAPE, create_images


def create_model(output_function, width=3, loss=None):
    images = keras.Input(SHAPE)
    model = keras.Model(images, output_function(layers.Dense(width)(layers.Flatten()(images))))
    model.loss = loss
    return model


def apply_identity(x):
    return x


LOGITS_LOSS = losses.SparseCategoricalCrossentropy(from_logits=True)
CASES = {
    "cast": (lambda x: ops.cast(ops.softmax(x), "float32"), 3, LOGITS_LOSS, "categorical", False),
    "linear after softmax": (
        lambda x: layers.Activation("linear", dtype="float32")(layers.Softmax()(x)),
        3,
        None,
        "categorical",
        False,
    ),
    "lambda": (lambda x: layers.Lambda(ops.softmax)(x), 3, LOGITS_LOSS, "categorical", False),
    "ensemble": (lambda x: (ops.softmax(x) + ops.softmax(-x)) / 2, 3, None, "categorical", False),
    "two-class softmax": (ops.softmax, 2, "binary_crossentropy", "categorical", False),
    "log-softmax": (ops.log_softmax, 3, None, "categorical", True),
    "sigmoids": (ops.sigmoid, 3, None, "multi_label", False),
    "logits of sigmoids": (apply_identity, 3, losses.BinaryCrossentropy(True), "multi_label", True),
    "one logit": (apply_identity, 1, losses.BinaryCrossentropy(True), "binary", True),
    "regression": (apply_identity, 2, "mse", "regression", None),
    "unknown": (ops.relu, 3, None, "categorical", None),
}


@pytest.mark.parametrize("case", CASES)
def test_the_output_activation_takes_precedence_over_the_loss_and_is_preserved_in_copies(case):
    output_function, width, loss, task, from_logits = CASES[case]
    model = create_model(output_function, width, loss)
    for candidate in model, kf.fold(kf.convert(model, create_images(8))):
        assert OutputSpec.from_model(candidate) == OutputSpec(task, from_logits, (width,))


def test_a_new_head_does_not_inherit_the_task():
    converted = kf.convert(create_model(apply_identity, 2, "mse"), create_images(8))
    model = keras.Model(converted.input, layers.Dense(4)(converted.output))
    assert OutputSpec.from_model(model).task == "categorical"


@pytest.mark.parametrize(
    "entry_point",
    [
        kf.convert,
        kf.fold,
        kf.Trainer,
        lambda model: kf.adapt(model, create_images(16)),
        lambda model: kf.compare(model, (create_images(3), [0, 1, 2]), create_images(3)),
    ],
)
def test_a_model_with_two_outputs_is_refused(entry_point):
    with pytest.raises(ValueError, match=r"one input and one output.*2 output"):
        entry_point(create_model(lambda x: [x, ops.relu(x)]))


def test_adapt_refuses_training_on_volumes():
    model = keras.Sequential([keras.Input((2, *SHAPE)), layers.Flatten(), layers.Dense(3)])
    with pytest.raises(ValueError, match=r"`images` of shape.*`steps=0`"):
        kf.adapt(model, create_images(16, shape=(2, *SHAPE)))
