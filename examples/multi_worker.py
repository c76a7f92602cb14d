"""Starts two workers on this machine, which train one model under MultiWorkerMirroredStrategy.

On a cluster, set TF_CONFIG on each machine, with the machines' addresses, and run this there.
"""

import json
import os
import socket
import subprocess
import sys

import keras
import tensorflow as tf

import keras_fact as kf
from keras_fact.experiments import demo
from keras_fact.experiments.networks import digits_network


def run_worker():
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    keras.utils.set_random_seed(0)
    source, target, test = demo.load()
    with strategy.scope():
        trainer = kf.Trainer(digits_network((16, 16, 1)), [kf.objectives.MEC()], guard=False)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        trainer.compile(keras.optimizers.Adam(3e-3), loss, metrics=["accuracy"])

    # With one seed, all workers shuffle alike and each takes its own part of every batch.
    batches = kf.data.pair(source, target, batch_size=64, seed=0)
    verbose = 2 if strategy.cluster_resolver.task_id == 0 else 0
    trainer.fit(batches, epochs=1, verbose=verbose)
    trainer.evaluate(*test, domain="target", verbose=verbose)


def start_workers():
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
    ):
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    workers = []
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        environment = os.environ | {"TF_CONFIG": config}
        workers.append(subprocess.Popen([sys.executable, __file__], env=environment))
    sys.exit(any([worker.wait() for worker in workers]))  # noqa: C419  Waits for all of them.


if "TF_CONFIG" in os.environ:
    run_worker()
else:
    start_workers()
