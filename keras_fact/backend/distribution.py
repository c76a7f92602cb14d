"""Collective operations and scopes of `tf.distribute`.

JAX shards one program over its devices, so on JAX there is always a single replica.
"""

import contextlib
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_fact.backend.tensors import IS_TENSORFLOW, Tensor, get_row_count

if IS_TENSORFLOW:
    import tensorflow as tf


def get_replica_count() -> int:
    """Return the number of replicas that share the running step."""
    if not IS_TENSORFLOW or tf.distribute.in_cross_replica_context():
        return 1
    return tf.distribute.get_strategy().num_replicas_in_sync


def get_replica_index() -> Tensor:
    if get_replica_count() == 1:
        return 0
    return tf.distribute.get_replica_context().replica_id_in_sync_group


def all_reduce_sum(values: Any) -> Any:
    """Sum a tensor, or each tensor of a structure, over the replicas. It is differentiable."""
    if get_replica_count() == 1:
        return values
    return tf.distribute.get_replica_context().all_reduce("SUM", values)


def compute_global_means(*tensors: Tensor) -> list[Tensor]:
    """Average each of the equally long `tensors` over the rows of all replicas. No rows give 0."""
    local_sums = [ops.sum(x, axis=0) for x in tensors]
    *sums, row_count = all_reduce_sum([*local_sums, get_row_count(tensors[0])])
    return [value / ops.maximum(row_count, 1) for value in sums]


def get_global_row_indices(rows: Tensor) -> Tensor:
    """Return the index in the global batch of each of this replica's `rows`."""
    replicas = ops.arange(get_replica_count())
    own_index = get_replica_index()
    is_own = ops.cast(ops.equal(replicas, own_index), "float32")
    row_counts = all_reduce_sum(is_own * get_row_count(rows))
    start = ops.sum(ops.where(replicas < own_index, row_counts, 0))
    return ops.cast(start, "int32") + ops.arange(ops.shape(rows)[0], dtype="int32")


def run_conditionally(condition: Tensor, action: Callable[[Any], object], argument: Any) -> None:
    """Run `action(argument)` on all replicas or on none. They must agree on `condition`."""

    def run_branch(condition: Tensor, function: Callable[[], object]) -> None:
        tf.cond(condition, lambda: (function(), None)[1], lambda: None)

    def run_across_replicas(strategy: Any, condition: Tensor, argument: Any) -> None:
        run_branch(
            strategy.experimental_local_results(condition)[0],
            lambda: strategy.extended.call_for_each_replica(action, args=(argument,)),
        )

    if tf.distribute.has_strategy():
        # An optimizer synchronizes the replicas, which is impossible inside a per-replica branch.
        context = tf.distribute.get_replica_context()
        context.merge_call(run_across_replicas, args=(condition, argument))
    else:
        run_branch(condition, lambda: action(argument))


def add_worker_axis(logs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Give each log the leading axis that Keras averages over when there are several workers."""
    strategy = tf.distribute.get_strategy()
    is_multi_worker = isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    if is_multi_worker and get_replica_count() > len(strategy.extended.worker_devices):
        return {name: value[None] for name, value in logs.items()}
    return logs


def get_worker_count() -> int:
    """Return the number of processes that `TF_CONFIG` lists for training, or else 1."""
    cluster = _read_tf_config().get("cluster", {})
    return max(sum(len(cluster.get(role, ())) for role in ("chief", "worker")), 1)


def is_chief() -> bool:
    """Return whether this process is the one of its cluster that writes files."""
    if get_worker_count() == 1:
        return True
    cluster, task = _read_tf_config()["cluster"], _read_tf_config().get("task", {})
    # TensorFlow also accepts the index as a string.
    role, index = task.get("type"), str(task.get("index"))
    if not (index.isdecimal() and int(index) < len(cluster.get(role, ()))):
        raise ValueError(
            "The `task` of TF_CONFIG must have the `type` and the `index` of an address in its "
            f"`cluster`. Received: task={task}. Correct or unset TF_CONFIG."
        )
    return (role, int(index)) == ("chief" if "chief" in cluster else "worker", 0)


def all_devices_scope(use_workers: bool) -> contextlib.AbstractContextManager[object]:
    """Return the scope of a strategy over this machine's GPUs, or over all of `TF_CONFIG`."""
    if use_workers and get_worker_count() > 1:
        if not IS_TENSORFLOW:
            raise ValueError("TF_CONFIG needs KERAS_BACKEND=tensorflow. Set that, or unset it.")
        return tf.distribute.MultiWorkerMirroredStrategy().scope()
    if IS_TENSORFLOW and len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy().scope()
    return contextlib.nullcontext()


def is_multi_worker(model: keras.Model) -> bool:
    """Return whether `model`'s strategy can have replicas in other processes."""
    if not IS_TENSORFLOW:
        return False
    return isinstance(model.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy)


def model_scope(model: keras.Model) -> contextlib.AbstractContextManager[object]:
    """Return the scope in which `model` must create its variables."""
    if not IS_TENSORFLOW or model.distribute_strategy is tf.distribute.get_strategy():
        return contextlib.nullcontext()
    return model.distribute_strategy.scope()


def check_same_scope(model: keras.Model, name: str, variables: Sequence[keras.Variable]) -> None:
    """Raise unless the `variables` of the component `name` were created in `model`'s strategy."""
    if not IS_TENSORFLOW:
        return
    with model_scope(model):
        extended = tf.distribute.get_strategy().extended
        if all(extended.variable_created_in_scope(variable.value) for variable in variables):
            return
    raise ValueError(
        f"The trainer and its {name} were not created in the same distribution strategy's scope. "
        "Create (or load) the model, the objectives and the `Trainer`, and call `compile`, "
        "all inside one `with strategy.scope():` block."
    )


def _read_tf_config() -> dict[str, Any]:
    try:
        return dict(json.loads(os.environ.get("TF_CONFIG") or "{}"))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"TF_CONFIG is not a JSON object: {error}. Correct or unset it."
        ) from error
