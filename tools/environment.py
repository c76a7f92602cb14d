"""The process settings of a measurement, and the description of its hardware."""

import os
import platform
import re
from pathlib import Path


def enable_onednn() -> None:
    """Enable oneDNN as `keras-fact` does. Call it before TensorFlow is imported.

    Child processes inherit the variable.
    """
    if platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def describe_environment() -> dict[str, str]:
    """Return the `backend`, the `device`, and the versions of Keras and of this library."""
    import keras

    import keras_fact

    if keras.backend.backend() == "jax":
        import jax

        backend = f"JAX {jax.__version__}"
        accelerators = [x.device_kind for x in jax.devices() if x.platform != "cpu"]
    else:
        import tensorflow as tf

        backend = f"TensorFlow {tf.__version__}"
        accelerators = [
            tf.config.experimental.get_device_details(x).get("device_name", "GPU")
            for x in tf.config.list_physical_devices("GPU")
        ]
    device = accelerators[0] if accelerators else _describe_cpu()
    return {
        "backend": backend,
        "keras": keras.__version__,
        "device": device,
        "version": keras_fact.__version__,
    }


def _describe_cpu() -> str:
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.exists() else None
    core_count = len(os.sched_getaffinity(0)) if platform.system() == "Linux" else os.cpu_count()
    return f"{core_count} cores of {match[1] if match else platform.machine()}"
