"""Serve a folded model with `mlflow models serve`, and classify images over HTTP.

It needs `pip install mlflow`. The server runs stock Keras, without this library.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import mlflow.keras
import numpy as np

import keras_fact as kf
from keras_fact.experiments.networks import digits_network

# Any trained model, `Trainer` or result of `adapt` can take the place of this one.
model = kf.fold(digits_network((16, 16, 1)))
images = np.random.default_rng(0).uniform(0, 255, (2, 16, 16, 1)).astype("float32")


def request_predictions(port: int, timeout: float = 120) -> np.ndarray:
    """Send the images, and retry until the server has started."""
    body = json.dumps({"inputs": images.tolist()}).encode()
    url, headers = f"http://127.0.0.1:{port}/invocations", {"Content-Type": "application/json"}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + timeout
    while True:
        try:
            with opener.open(urllib.request.Request(url, body, headers)) as response:
                return np.array(json.load(response)["predictions"])
        except urllib.error.URLError as error:
            if isinstance(error, urllib.error.HTTPError) or time.monotonic() > deadline:
                raise
            time.sleep(0.5)


with tempfile.TemporaryDirectory() as directory:
    path = os.path.join(directory, "model")
    signature = mlflow.models.infer_signature(images)
    mlflow.keras.save_model(
        model, path, signature=signature, pip_requirements=["keras", "tensorflow"]
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [
        "mlflow",
        "models",
        "serve",
        f"--model-uri={path}",
        f"--port={port}",
        "--env-manager=local",
    ]
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = subprocess.Popen(
        command, cwd=directory, env=os.environ | {"PATH": search_path}, start_new_session=True
    )
    try:
        predictions = request_predictions(port)
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()

print(f"The server predicts the classes {predictions.argmax(axis=1)}")
