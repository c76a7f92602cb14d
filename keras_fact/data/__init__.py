"""Readers and batching. Sampling is NumPy, and `tf.data` is a view of it."""

from keras_fact.data.batching import pair, pool
from keras_fact.data.crops import crop_randomly
from keras_fact.data.mask_files import from_mask_folders
from keras_fact.data.readers import from_folders, from_list_file, from_tfds

__all__ = [
    "crop_randomly",
    "from_folders",
    "from_list_file",
    "from_mask_folders",
    "from_tfds",
    "pair",
    "pool",
]
