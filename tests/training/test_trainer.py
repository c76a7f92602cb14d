"""`Trainer` follows the `keras.Model` contract for `fit`, `evaluate` and `predict`."""

import functools

import keras
import numpy as np
import pytest
from keras import layers, losses

import keras_fact as kf
from keras_fact.layers import DomainWhitening
from keras_fact.objectives import FACT, MEC, Entropy
from tests import reference
from tests.helpers import (
    CLASS_COUNT,
    SHAPE,
    Mirror,
    assert_close,
    create_classifier,
    create_deterministic_objectives,
    create_labeled_batch,
    create_paired_batch,
    create_trainer,
    create_whitening_classifier,
    fit_model,
    get_learned_state,
    needs_tensorflow,
    to_numpy,
)
from tests.training.trainers import create_eager_trainer


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.parts = [DomainWhitening(2), layers.Dropout(0.1), layers.Flatten(), layers.Dense(3)]

    def call(self, x):
        return functools.reduce(lambda x, layer: layer(x), self.parts, x)


def create_functional_model():
    inputs = keras.Input(SHAPE)
    return keras.Model(inputs, create_whitening_classifier(layers.BatchNormalization())(inputs))


def create_unbuilt_model():
    return keras.Sequential([layers.Flatten(), layers.Dense(CLASS_COUNT)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("create_model", "create_objectives"),
    [
        (Subclassed, lambda: [FACT(), MEC()]),
        (create_functional_model, create_deterministic_objectives),
        (create_unbuilt_model, create_deterministic_objectives),
    ],
)
def test_each_model_type_trains_and_logs_each_loss_term(create_model, create_objectives):
    trainer, (x, y) = (
        create_trainer(create_model(), [*create_objectives(), Entropy()], metrics=["accuracy"]),
        create_paired_batch(),
    )
    history = fit_model(trainer, x, y, epochs=12, validation_data=create_labeled_batch())
    terms = {f"{name}_loss" for name in ("supervised", "fact", "mec", "entropy")}
    assert set(history) == terms | {
        "loss",
        "accuracy",
        "skipped_batches",
        "val_loss",
        "val_accuracy",
    }
    assert history["supervised_loss"][-1] < history["supervised_loss"][0]
    assert trainer.teacher_model()(x["target"]).shape == (8, CLASS_COUNT)


@pytest.mark.slow
@pytest.mark.parametrize(
    "weights",
    [{"class_weight": {0: 3.0, 1: 1.0, 2: 0.2}}, {"sample_weight": np.arange(8.0)}],
    ids=list,
)
def test_without_objectives_the_trainer_matches_model_fit(weights):
    def create_model():
        dense = layers.Dense(4, kernel_regularizer="l2", activity_regularizer="l1")
        return create_classifier(layers.BatchNormalization(), dense, activation="softmax")

    keras_model, trainer = create_model(), kf.Trainer(create_model())
    trainer.classifier.set_weights(keras_model.get_weights())
    histories = []
    for model in keras_model, trainer:
        optimizer = keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 6), 0.9)
        model.compile(optimizer, "sparse_categorical_crossentropy", weighted_metrics=["accuracy"])
        histories.append(
            fit_model(
                model,
                *create_labeled_batch(),
                batch_size=4,
                epochs=3,
                validation_split=0.25,
                **weights,
            )
        )
    assert histories[1].pop("skipped_batches") == [0, 0, 0]
    assert_close(*histories)
    assert_close(trainer.classifier.get_weights(), keras_model.get_weights())
    assert_close(
        *(model.evaluate(*create_labeled_batch(), verbose=0) for model in (trainer, keras_model))
    )


def test_rows_with_zero_sample_weight_do_not_affect_training():
    (x, y), weights, states = create_labeled_batch(), np.float32([0, 1] * 4), []
    for scale in 1, 9:
        trainer = create_eager_trainer(create_classifier(), create_deterministic_objectives()[:1])
        x[::2] *= scale
        fit_model(trainer, x, y, sample_weight=weights, epochs=3)
        states.append(get_learned_state(trainer))
    assert_close(*states)


def test_probabilities_and_one_hot_labels_train_like_logits():
    x, y = create_paired_batch()
    logits_trainer = create_eager_trainer(create_classifier(), create_deterministic_objectives())
    softmax_trainer = create_eager_trainer(
        create_classifier(activation="softmax"),
        create_deterministic_objectives(),
        loss="categorical_crossentropy",
    )
    assert_close(
        fit_model(softmax_trainer, x, np.eye(CLASS_COUNT)[y], epochs=3),
        fit_model(logits_trainer, x, y, epochs=3),
    )
    assert_close(get_learned_state(softmax_trainer), get_learned_state(logits_trainer))


@pytest.mark.parametrize(("activation", "outputs"), [(None, 1), ("sigmoid", 1), (None, 2)])
def test_sigmoid_heads_are_two_classes_per_output(activation, outputs):
    x, y = create_paired_batch()
    model = create_classifier(outputs=outputs, activation=activation)
    kernel, bias = model.get_weights()
    z = x["target"].reshape(8, -1) @ kernel + bias
    trainer = create_eager_trainer(
        model, [Entropy()], loss=losses.BinaryCrossentropy(activation is None)
    )
    history = fit_model(trainer, x, y % 2 if outputs == 1 else np.eye(2)[y % 2])
    assert_close(
        history["entropy_loss"][0], reference.compute_entropy(np.stack([0 * z, z], -1)).mean()
    )


def test_target_rows_do_not_affect_source_outputs():
    (x, _), outputs = create_paired_batch(), []
    for target in x["target"], 5 - x["target"][:3] ** 2:
        trainer = create_trainer(create_whitening_classifier(DomainWhitening(1)), [MEC()])
        outputs.append(trainer(x | {"target": target}, training=True)["supervised"][0])
    assert_close(*outputs, 1e-6)


@pytest.mark.parametrize("objective", [Entropy, FACT])
def test_validation_uses_source_statistics_and_predict_the_targets(objective, caplog):
    (x, y), model = create_paired_batch(), create_classifier(DomainWhitening(2))
    trainer = create_trainer(model, [objective()], keras.optimizers.SGD(0.0))
    kernel, bias = model.layers[-1].get_weights()
    logits = {
        domain: reference.whiten_features(x["source"], 2, like=x[domain]).reshape(8, -1) @ kernel
        + bias
        for domain in x
    }
    loss = {domain: reference.compute_cross_entropy(logits[domain], y).mean() for domain in x}

    assert_close(fit_model(trainer, x, y, validation_data=(x, y))["val_loss"][0], loss["source"])
    for domain in "target", "source":
        assert_close(trainer.evaluate(x["source"], y, domain=domain), loss[domain])
        assert f"the {domain} domain's statistics" in caplog.text
    assert_close(trainer.evaluate(x["source"], y, verbose=0), loss["source"])
    for predictor in trainer, model:
        assert_close(predictor.predict(x["source"], verbose=0), logits["target"])


def test_a_frozen_backbone_in_inference_mode_updates_its_target_statistics():
    base, inputs, (x, y) = create_whitening_classifier(), keras.Input(SHAPE), create_paired_batch()
    base.trainable = False
    model = keras.Model(inputs, layers.Dense(CLASS_COUNT)(base(inputs, training=False)))
    initial_weights = base.get_weights()
    fit_model(create_trainer(model, [MEC(augmenter=Mirror())]), x, y, epochs=2)
    changed_names = [
        w.name
        for w, initial_value in zip(base.weights, initial_weights, strict=True)
        if (to_numpy(w) != initial_value).any()
    ]
    assert changed_names == ["moving_mean", "moving_covariance", "updates"]
    assert to_numpy(base.layers[1].updates).tolist() == [0, 2]


def test_model_checkpoint_matches_the_weights_restored_by_early_stopping(tmp_path):
    trainer, (x, y), path = (
        create_trainer(create_whitening_classifier(), [FACT(augmenter=Mirror())]),
        create_labeled_batch(),
        tmp_path / "best.keras",
    )
    callbacks = [
        keras.callbacks.ModelCheckpoint(path, save_best_only=True),
        keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True),
    ]
    history = fit_model(
        trainer, x, y, epochs=30, validation_data=(x, (y + 1) % 3), callbacks=callbacks
    )
    assert len(history["loss"]) < 30
    assert_close(get_learned_state(keras.saving.load_model(path)), get_learned_state(trainer))


def generate_fit_inputs():
    x, y = create_paired_batch(4)
    yield "arrays", (*create_paired_batch(16), {"batch_size": 4})
    yield "generator", (((x, y) for _ in range(99)), None, {"steps_per_epoch": 4})
    import tensorflow as tf

    yield (
        "unknown cardinality",
        (tf.data.Dataset.from_tensors((x, y)).repeat(4).filter(lambda *_: True), None, {}),
    )


@pytest.mark.parametrize(
    "input_format",
    ["arrays", "generator", pytest.param("unknown cardinality", marks=needs_tensorflow)],
)
def test_progress_spans_the_run_for_each_input_format(input_format):
    x, y, options = next(
        arguments for name, arguments in generate_fit_inputs() if name == input_format
    )
    trainer, progress = create_trainer(create_classifier(), [Entropy()]), []
    progress_recorder = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: progress.append(float(trainer.run_state.progress.numpy()))
    )
    fit_model(trainer, x, y, epochs=4, callbacks=[progress_recorder], **options)
    fit_model(trainer, x, y, callbacks=[progress_recorder], **options)
    assert_close(progress, [0.25, 0.5, 0.75, 1, 1])


@pytest.mark.slow
@needs_tensorflow
def test_a_seeded_run_is_reproducible_and_the_step_is_traced_once():
    traces, states = [], []

    class TraceCountingMEC(MEC):
        def views(self, source, target):
            traces.append(self)
            return super().views(source, target)

    x, y = create_paired_batch(12)
    for _ in range(2):
        keras.utils.set_random_seed(0)
        trainer = create_trainer(
            create_whitening_classifier(layers.Dropout(0.3)),
            [FACT(), TraceCountingMEC()],
            "adam",
            metrics=["accuracy"],
        )
        batches = kf.data.pair((x["source"], y), x["target"], 5)
        fit_model(trainer, batches, epochs=2, validation_data=create_labeled_batch())
        fit_model(trainer, batches)
        states.append(get_learned_state(trainer))
    assert len(traces) == 2
    assert_close(*states, 1e-6)


@pytest.mark.slow
def test_execution_modes_give_the_same_results():
    def train(**options):
        keras.utils.set_random_seed(0)
        objectives = create_deterministic_objectives()
        trainer = create_trainer(create_whitening_classifier(), objectives, **options)
        history = fit_model(trainer, *create_paired_batch(16), batch_size=4, epochs=2)
        return history, get_learned_state(trainer)

    expected = train()
    for options in {"jit_compile": True}, {"steps_per_execution": 2}, {"run_eagerly": True}:
        assert_close(train(**options), expected, 1e-4)


@pytest.mark.slow
def test_mixed_precision_matches_float32():
    def train(policy, optimizer):
        keras.config.set_dtype_policy(policy)
        objectives = [
            FACT(augmenter=kf.layers.FourierAmplitudeMix(seed=1)),
            MEC(augmenter=Mirror()),
        ]
        trainer = create_trainer(create_whitening_classifier(), objectives, optimizer)
        fit_model(trainer, *create_paired_batch(), epochs=4)
        return get_learned_state(trainer)

    expected = train("float32", keras.optimizers.SGD(0.05))
    assert_close(train("mixed_bfloat16", keras.optimizers.SGD(0.05)), expected, 0.02)
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.05), initial_scale=256)
    assert_close(train("mixed_float16", optimizer), expected, 0.02)


@pytest.mark.slow
@pytest.mark.parametrize("outputs", [1, 3])
def test_mec_at_its_defaults_trains_sigmoid_outputs(outputs):
    model = create_classifier(
        layers.Dense(2), DomainWhitening(1), outputs=outputs, activation="sigmoid"
    )
    trainer, (x, y) = (
        create_trainer(model, [MEC()], loss="binary_crossentropy", guard=True),
        create_paired_batch(),
    )
    history = fit_model(trainer, x, np.eye(3)[y, :outputs], epochs=25)
    assert sum(history["skipped_batches"]) == 0
    assert history["supervised_loss"][-1] < history["supervised_loss"][0]
    assert trainer.guard.updates.numpy() == (25 if outputs == 1 else 0)


def test_mixed_pixels_do_not_wrap_around_in_a_model_that_takes_uint8():
    model = keras.Sequential(
        [keras.Input(SHAPE, dtype="uint8"), layers.Rescaling(1.0), layers.Flatten()]
    )
    x = np.uint8(255 * (create_labeled_batch()[0] > 0.5))
    trainer = create_trainer(model, [FACT(augmenter=layers.Rescaling(1.2, offset=-10))])
    assert_close(trainer(x, training=True)["supervised"][1], x.reshape(8, -1))


@needs_tensorflow
def test_class_weight_applies_to_a_paired_dataset():
    (x, y), weights = create_paired_batch(), {0: 3.0, 1: 1.0, 2: 0.2}
    trainers = [
        create_eager_trainer(create_classifier(), create_deterministic_objectives())
        for _ in range(2)
    ]
    fit_model(trainers[0], kf.data.pair((x["source"], y), x["target"], 8), class_weight=weights)
    fit_model(trainers[1], x, y, sample_weight=np.array([weights[label] for label in y]))
    assert_close(*map(get_learned_state, trainers))


def test_support_labels_are_learned_on_images_that_the_augmenter_would_erase():
    (x, y), model = create_paired_batch(), create_classifier()
    x |= {"source": 0 * x["source"], "target_labels": y, "target_weights": np.ones(8, "float32")}
    kernel, bias = model.get_weights()
    fit_model(create_trainer(model, [MEC(0, augmenter=layers.Rescaling(0.0))]), x, y)
    rows = x["target"].reshape(8, -1).astype("float64")
    exponentials = np.exp(rows @ kernel + bias)
    errors = exponentials / exponentials.sum(axis=1, keepdims=True) - np.eye(CLASS_COUNT)[y]
    assert_close(model.layers[-1].kernel, kernel - 0.05 * rows.T @ errors / 8)
