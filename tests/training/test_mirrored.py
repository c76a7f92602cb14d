import contextlib

import keras
import numpy as np
import pytest
from keras import layers

import keras_fact as kf
from keras_fact.backend import distribution
from keras_fact.objectives import FACT, MEC, Objective, View
from keras_fact.training import passes
from tests.helpers import (
    Mirror,
    assert_close,
    create_classifier,
    create_deterministic_objectives,
    create_disks,
    create_labeled_batch,
    create_mirrored_strategy,
    create_paired_batch,
    create_trainer,
    create_whitening_classifier,
    fit_model,
    get_learned_state,
    get_values,
    needs_tensorflow,
)
from tests.training.trainers import create_eager_trainer

pytestmark = [needs_tensorflow, pytest.mark.slow]


def iterate_setups(replica_count):
    """Yield the scope and the trainer factory for one device, and then for the replicas."""
    yield contextlib.nullcontext(), create_eager_trainer
    yield create_mirrored_strategy(replica_count).scope(), create_trainer


def assert_replicas_agree(trainer):
    for variable in trainer.variables:
        first, *others = trainer.distribute_strategy.experimental_local_results(variable.value)
        assert_close(others, [first] * len(others), 0)


@pytest.mark.parametrize(
    ("replica_count", "clipping"), [(2, {"global_clipnorm": 0.5}), (3, {})], ids=str
)
def test_replicas_match_one_device_on_ragged_and_empty_batches(
    replica_count, clipping, monkeypatch
):
    import tensorflow as tf

    if replica_count == 2:  # As with large images, the clean target runs in a separate pass.
        monkeypatch.setattr(passes, "_MIN_SEPARATE_SIZE", 0)
    # FACT's teacher is slow to trace, so more than two replicas only run MEC.
    results, (x, y) = [], create_paired_batch(15)
    for scope, create in iterate_setups(replica_count):
        keras.utils.set_random_seed(0)
        with scope:
            model = create_whitening_classifier(
                layers.Dense(2, kernel_regularizer="l2"), synchronized=True
            )
            optimizer = keras.optimizers.SGD(0.05, 0.9, **clipping)
            trainer = create(
                model,
                create_deterministic_objectives()[replica_count > 2 :],
                optimizer,
                metrics=["accuracy"],
            )
        # Batches of 7, 7 and 1.
        options = {"batch_size": 7, "sample_weight": np.linspace(0, 2, 15)}
        # An unknown batch size needs one trace, where arrays need one for each size.
        batches = tf.data.Dataset.from_tensor_slices((x, y, options["sample_weight"])).batch(7)
        history = fit_model(trainer, batches, epochs=2, validation_data=create_labeled_batch(8))
        score = trainer.evaluate(x["target"], y, domain="target", verbose=0, **options)
        predictions = trainer.predict(x["target"], batch_size=7, verbose=0)
        results.append([history, score, predictions, get_learned_state(trainer)])
        results[-1] += get_values(trainer.objectives[-1].pseudo_labeler.memory.weights)
    assert_close(*results)
    assert_replicas_agree(trainer)


def test_both_methods_train_at_their_defaults_and_replicas_stay_identical(tmp_path):
    import tensorflow as tf

    x, y = create_paired_batch(17)
    with create_mirrored_strategy(2).scope():
        model, optimizer = (
            create_whitening_classifier(layers.BatchNormalization()),
            keras.optimizers.Adam(0.02),
        )
        trainer = create_trainer(model, [FACT(), MEC()], optimizer, guard=True)
    # The last batch leaves one replica empty, which gives stock batch normalization a NaN.
    history = fit_model(trainer, tf.data.Dataset.from_tensor_slices((x, y)).batch(8), epochs=8)
    assert sum(history["skipped_batches"]) == 0
    assert history["supervised_loss"][-1] < history["supervised_loss"][0]
    assert_replicas_agree(trainer)
    trainer.save(tmp_path / "trainer.keras")
    loaded = keras.saving.load_model(tmp_path / "trainer.keras")
    assert_close(*(model.predict(x["target"], verbose=0) for model in (loaded, trainer)))
    assert_close(*(model.teacher_model()(x["target"]) for model in (loaded, trainer)))


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_a_nan_on_the_second_replica_skips_the_batch_on_both(policy):
    keras.config.set_dtype_policy(policy)
    x, y = create_labeled_batch(8)
    x[3] = np.nan
    with create_mirrored_strategy(2).scope():
        trainer = create_trainer(create_whitening_classifier(), [FACT(augmenter=Mirror())])
    skipped = fit_model(trainer, x, y, batch_size=4, epochs=6)["skipped_batches"]
    assert skipped[-1] == 1
    assert trainer.teacher.updates.numpy() == 12 - sum(skipped)
    assert all(np.isfinite(value).all() for value in get_learned_state(trainer))
    assert_replicas_agree(trainer)


def test_stock_random_layers_draw_differently_on_each_replica():
    class ReplicaDeviation(Objective):
        def views(self, source, target):
            return [View(source, "source")]

        def penalty(self, log_p):
            return keras.ops.abs(log_p - distribution.all_reduce_sum(log_p) / 2)

    x, y = (np.concatenate([part] * 2) for part in create_labeled_batch(4))
    with create_mirrored_strategy(2).scope():
        trainer = create_trainer(
            create_classifier(layers.Dropout(0.5, seed=1)), [ReplicaDeviation(name="deviation")]
        )
    assert fit_model(trainer, x, y)["deviation_loss"][0] > 0.01


def test_paired_datasets_match_one_device_and_whitening_is_synchronized_under_model_fit():
    (x, y), loss = (
        create_paired_batch(),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    with create_mirrored_strategy(2).scope():
        trainer, model = (
            create_trainer(create_classifier(), create_deterministic_objectives()),
            create_whitening_classifier(),
        )
        model.compile("sgd", loss)
    single_device_trainer = create_eager_trainer(
        create_classifier(), create_deterministic_objectives()
    )
    assert_close(
        *(
            fit_model(t, kf.data.pair((x["source"], y), x["target"], 4, seed=1).cache())
            for t in (trainer, single_device_trainer)
        )
    )
    fit_model(model, *create_labeled_batch())
    assert_replicas_agree(model)


def test_components_created_outside_the_scope_raise():
    model, objective = create_classifier(), FACT()
    with create_mirrored_strategy(2).scope():
        with pytest.raises(ValueError, match=r"its classifier were not.*strategy\.scope"):
            kf.Trainer(model)
        scoped_model = create_classifier()
        with pytest.raises(ValueError, match="its objectives were not"):
            kf.Trainer(scoped_model, [objective])
    with pytest.raises(ValueError, match="its classifier were not"):
        kf.Trainer(scoped_model)


def test_settings_unsupported_on_several_replicas_raise():
    with create_mirrored_strategy(2).scope():
        accumulating_optimizer = keras.optimizers.SGD(gradient_accumulation_steps=2)
        trainers = {
            "steps_per_execution": create_trainer(create_classifier(), steps_per_execution=2),
            "gradient_accumulation_steps": create_trainer(
                create_classifier(), optimizer=accumulating_optimizer
            ),
        }
    for setting, trainer in trainers.items():
        with pytest.raises(ValueError, match=f"`{setting}` on several TensorFlow replicas"):
            fit_model(trainer, *create_labeled_batch())


def test_a_distributed_dataset_matches_one_device():
    strategy = create_mirrored_strategy(2)
    with strategy.scope():
        trainer = create_trainer(create_classifier(), create_deterministic_objectives()[:1])
    single_device_trainer = create_eager_trainer(
        create_classifier(), create_deterministic_objectives()[:1]
    )
    fit_model(
        trainer, strategy.experimental_distribute_dataset(kf.data.pool(create_labeled_batch(), 8))
    )
    fit_model(single_device_trainer, *create_labeled_batch())
    assert_close(get_learned_state(trainer), get_learned_state(single_device_trainer))


@pytest.mark.optimized_graphs
def test_default_statistics_and_batch_penalties_match_one_device_when_a_replica_is_empty():
    results = []
    for scope, create in iterate_setups(2):
        keras.utils.set_random_seed(0)
        with scope:
            model = create_classifier(layers.Conv2D(2, 3), kf.layers.DomainWhitening(1))
            trainer = create(
                model,
                [
                    kf.objectives.CORAL(),
                    kf.objectives.MCC(ramp=0),
                    FACT(augmenter=layers.Identity()),
                ],
            )
        history = fit_model(trainer, *create_paired_batch(9), batch_size=8)
        results.append([history, get_learned_state(trainer)])
    assert_close(*results)


def test_masks_and_a_support_row_match_one_device():
    images, masks = create_disks(4, size=8)
    x = {"source": images, "target": images // 2, "target_labels": masks}
    x["target_weights"], results = np.float32([1, 0, 0, 0]), []
    for scope, create in iterate_setups(2):
        keras.utils.set_random_seed(0)
        with scope:
            model = keras.Sequential(
                [keras.Input((8, 8, 1)), layers.Rescaling(0.01), layers.Conv2D(2, 1)]
            )
            trainer = create(model, [MEC(augmenter=layers.Rescaling(0.8), ramp=0)])
        results.append([fit_model(trainer, x, masks, epochs=2), get_learned_state(trainer)])
    assert_close(*results)
