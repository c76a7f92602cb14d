import gc
import os
import re

# As the command line does. It must be set before TensorFlow is imported.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# With a timeout of over 24 days, the hub's HTTP client overflows when a connection has to wait.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86_400))

import keras
import pytest
from hypothesis import HealthCheck, settings

ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
if ON_TENSORFLOW:
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 4)
else:
    import jax

    jax.config.update("jax_num_cpu_devices", 2)

settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("PROPERTY_CASES", 20)),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def reset_keras():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


def pytest_collection_modifyitems(items):
    """Run the tests with replicas first. They are three times slower after many other graphs."""
    items.sort(key=lambda item: not re.search("mirrored|strategy_scope|two_devices", item.nodeid))


@pytest.fixture(autouse=True)
def isolate_feature_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("KERAS_FACT_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def collect_garbage_once():
    """Tracing allocates millions of objects. Scanning them repeatedly takes a third of the time."""
    gc.freeze()
    gc.disable()
    yield
    gc.collect()


@pytest.fixture(autouse=True)
def configure_graph_optimizer(request):
    """Optimizing a graph takes longer than a few steps, so only marked tests do it."""
    if ON_TENSORFLOW:
        is_disabled = request.node.get_closest_marker("optimized_graphs") is None
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": is_disabled})
