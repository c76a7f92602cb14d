"""Every constructor argument of every layer, objective and `Trainer` survives serialization."""

import inspect
import json

import keras
import pytest
from keras import constraints, regularizers

import keras_fact as kf
from keras_fact import layers, objectives
from tests.helpers import create_classifier

AUGMENTER = {"seed": 7, "data_format": "channels_first"}
AMPLITUDE_MIX = AUGMENTER | {
    "factor": (0.2, 0.6),
    "window": 0.4,
    "value_range": (-1.0, 2.0),
    "paired": True,
}
AFFINE_BLUR = AUGMENTER | {
    "distortion": 0.3,
    "translation": 0.25,
    "sigma": (0.5, 1.5),
    "zoom": 0.35,
    "flip": True,
}
RESTYLING = {"filtering": 0.7, "contrast": 1.2}
OBJECTIVE = {"weight": 0.45, "ramp": 0.15, "augmenter": layers.RandomAffineBlur(**AFFINE_BLUR)}

# A non-default value for each constructor argument, including those of the base classes.
ARGUMENTS = {
    layers.DomainWhitening: {
        "group_size": 2,
        "momentum": 0.8,
        "epsilon": 0.01,
        "synchronized": False,
        "axis": 1,
        "full_scale": True,
        "adapt_when_frozen": False,
        "gamma_regularizer": regularizers.L2(0.3),
        "beta_regularizer": regularizers.L1(0.2),
        "gamma_constraint": constraints.MaxNorm(3),
        "beta_constraint": constraints.NonNeg(),
    },
    layers.FourierAmplitudeMix: AMPLITUDE_MIX,
    layers.FourierRestyle: AMPLITUDE_MIX | RESTYLING | {"outlines": 0.1},
    layers.RandomAffineBlur: AFFINE_BLUR,
    layers.RandomWarpStyle: AFFINE_BLUR | RESTYLING,
    objectives.Objective: OBJECTIVE,
    objectives.CORAL: OBJECTIVE,
    objectives.DANN: OBJECTIVE | {"units": 3},
    objectives.Entropy: OBJECTIVE,
    objectives.FACT: OBJECTIVE
    | {"temperature": 4.0, "a2o": False, "o2a": False, "both_views": True},
    objectives.MCC: OBJECTIVE | {"temperature": 4.0},
    objectives.MEC: OBJECTIVE
    | {"mean_teacher": True, "augment_source": False, "perturb_both": True},
    objectives.SelfEnsembling: OBJECTIVE | {"threshold": 0.5},
}
KERAS_ARGUMENTS = {"name": "custom_name", "dtype": "float64", "trainable": False}
PUBLIC_CLASSES = [
    cls
    for package in (layers, objectives)
    for cls in (getattr(package, name) for name in package.__all__)
    if issubclass(cls, keras.layers.Layer)
]


def get_parameters(cls):
    """Return the named constructor parameters of `cls` and of its `keras_fact` base classes."""
    return [
        parameter
        for base in cls.__mro__
        if base.__module__.startswith("keras_fact.") and "__init__" in vars(base)
        for parameter in list(inspect.signature(base.__init__).parameters.values())[1:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def assert_equal_values(actual, expected, name):
    """Compare Keras objects by type and attributes, and other values by equality."""
    if isinstance(expected, keras.Model):
        assert actual.name == expected.name, name
        assert actual.output_shape == expected.output_shape, name
    elif isinstance(expected, keras.layers.Layer):
        assert type(actual) is type(expected), name
        for key in {parameter.name for parameter in get_parameters(type(expected))}:
            assert_equal_values(getattr(actual, key), getattr(expected, key), f"{name}.{key}")
    elif isinstance(expected, regularizers.Regularizer | constraints.Constraint):
        assert type(actual) is type(expected), name
        assert vars(actual) == vars(expected), name
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_equal_values(actual_item, expected_item, name)
    else:
        assert actual == expected, name


def check_round_trip(cls, arguments, getters=None):
    """Assert that `arguments` is complete and non-default, and is restored from JSON.

    `getters` maps the name of an argument that is not stored as an attribute of that name to a
    function that reads its value from an instance.
    """
    arguments, getters = arguments | KERAS_ARGUMENTS, getters or {}
    for parameter in get_parameters(cls):
        assert parameter.name in arguments, f"`{parameter.name}` has no test value"
        assert arguments[parameter.name] != parameter.default, f"`{parameter.name}` is the default"
    serialized = json.dumps(keras.saving.serialize_keras_object(cls(**arguments)))
    # The base class is not registered, because only its subclasses are saved.
    custom_objects = {"Objective": objectives.Objective}
    restored = keras.saving.deserialize_keras_object(json.loads(serialized), custom_objects)
    assert type(restored) is cls
    for name, expected in arguments.items():
        actual = getters[name](restored) if name in getters else getattr(restored, name)
        assert_equal_values(actual, expected, name)


@pytest.mark.parametrize("cls", PUBLIC_CLASSES)
def test_layer_and_objective_arguments_are_restored(cls):
    check_round_trip(cls, ARGUMENTS[cls])


@pytest.mark.parametrize("from_logits", [False, True])
def test_trainer_arguments_are_restored(from_logits):
    arguments = {
        "classifier": create_classifier(outputs=5),
        "objectives": [cls(**ARGUMENTS[cls]) for cls in (objectives.FACT, objectives.MEC)],
        "teacher_momentum": 0.7,
        "from_logits": from_logits,
        "guard": False,
    }
    getters = {
        "teacher_momentum": lambda trainer: trainer.teacher.momentum,
        "guard": lambda trainer: trainer.guard is not None,
    }
    check_round_trip(kf.Trainer, arguments, getters)
