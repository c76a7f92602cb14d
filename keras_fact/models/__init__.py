"""Inspection, copying and inference for the classifiers that users pass in."""

from keras_fact.models.heads import find_linear_head, is_trained
from keras_fact.models.inference import (
    call_classifier,
    map_batches,
    predict_outputs,
    suppress_losses,
)
from keras_fact.models.inspection import (
    check_single_input_output,
    get_classifier,
    get_whitening_layers,
    is_untrained,
    unwrap_trainer,
)
from keras_fact.models.metadata import (
    RESIZE_MODES,
    ImageInput,
    ModelMetadata,
    PreprocessingSpec,
    get_metadata,
    set_metadata,
)
from keras_fact.models.output_spec import (
    LossSpec,
    OutputSpec,
    create_probe_images,
    get_input_shape,
    inspect_outputs,
)
from keras_fact.models.value_range import (
    NO_RESCALING,
    check_model_range,
    check_same_range,
    infer_rescaling,
)

__all__ = [
    "NO_RESCALING",
    "RESIZE_MODES",
    "ImageInput",
    "LossSpec",
    "ModelMetadata",
    "OutputSpec",
    "PreprocessingSpec",
    "call_classifier",
    "check_model_range",
    "check_same_range",
    "check_single_input_output",
    "create_probe_images",
    "find_linear_head",
    "get_classifier",
    "get_input_shape",
    "get_metadata",
    "get_whitening_layers",
    "infer_rescaling",
    "inspect_outputs",
    "is_trained",
    "is_untrained",
    "map_batches",
    "predict_outputs",
    "set_metadata",
    "suppress_losses",
    "unwrap_trainer",
]
