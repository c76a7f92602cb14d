"""The task of a command, from `--task`, the model, or the layout of the source."""

from pathlib import Path

from keras_fact.cli.options import Options
from keras_fact.data import list_files, list_labels, mask_files
from keras_fact.models import OutputSpec
from keras_fact_launcher import CLASSIFICATION, REGRESSION, SEGMENTATION


def get_task_name(spec: OutputSpec) -> str:
    if spec.is_per_pixel:
        return SEGMENTATION
    return REGRESSION if spec.task == "regression" else CLASSIFICATION


def infer_source_task(options: Options) -> str:
    """Return `--task`, or else what the first source looks like."""
    if options.task or not options.source:
        return options.task or CLASSIFICATION
    path = Path(options.source[0]).expanduser()
    if not path.is_file():
        return SEGMENTATION if mask_files.has_mask_layout(path) else CLASSIFICATION
    root = Path(options.root).expanduser() if options.root else None
    labels = [] if options.class_names else list_files.read_list_file(path, root).labels
    return REGRESSION if list_labels.are_values(labels) else CLASSIFICATION
