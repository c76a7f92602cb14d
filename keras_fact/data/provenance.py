"""Records in a model which classes and which preprocessing its training data had."""

from collections.abc import Sequence

import keras

from keras_fact.data.classes import check_same_order, format_names
from keras_fact.models import PreprocessingSpec, get_metadata, set_metadata


def record_training_data(
    model: keras.Model,
    class_count: int,
    class_names: Sequence[str] | None,
    preprocessing: PreprocessingSpec,
) -> None:
    """Update `model`'s metadata. Raise if `class_names` contradict its `class_count` outputs."""
    metadata = get_metadata(model)
    names = tuple(class_names or ())
    check_same_order(metadata.class_names, names, "the training data")
    if 0 < len(names) < class_count and all(map(str.isdecimal, names)) and int(names[0]) > 0:
        raise ValueError(
            f"The model has {class_count} classes, but the labels are {format_names(names)}, so "
            "they may count from 0 or from 1. Pass all classes to the reader as `class_names`."
        )
    set_metadata(
        model,
        metadata,
        preprocessing=metadata.preprocessing.merge(preprocessing),
        class_names=names if len(names) == class_count else metadata.class_names,
    )
