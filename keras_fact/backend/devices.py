"""What the devices that run a training step support."""

from keras_fact.backend.tensors import IS_TENSORFLOW

# Ampere is the first NVIDIA architecture with tensor cores for bfloat16.
_MIN_COMPUTE_CAPABILITY = 8


def has_bfloat16_gpus() -> bool:
    """Return whether there is a GPU, and all GPUs multiply bfloat16 in hardware."""
    if IS_TENSORFLOW:
        import tensorflow as tf

        gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        capabilities = [details.get("compute_capability", (0,))[0] for details in gpus]
    else:
        import jax

        # Devices of other makers report a name in place of a number.
        versions = [str(getattr(x, "compute_capability", "")).split(".")[0] for x in jax.devices()]
        capabilities = [int(x) if x.isdecimal() else 0 for x in versions]
    return min(capabilities, default=0) >= _MIN_COMPUTE_CAPABILITY
