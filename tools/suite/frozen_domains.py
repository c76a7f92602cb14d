"""The domains of the frozen-backbone suite, as DINOv2-S features from the library's cache."""

import functools
from pathlib import Path

from keras_fact.adaptation.features.discriminant import LabeledRows
from keras_fact.adaptation.features.extractor import FrozenBackbone
from keras_fact.adaptation.features.head_fitter import extract_views
from keras_fact.conversion.convert import convert
from keras_fact.models import OutputSpec, backbones
from tools import datasets
from tools.sites import pairs, user_models

_IMAGE_SIZE = 112


@functools.cache
def load_backbone() -> FrozenBackbone:
    size = _IMAGE_SIZE, _IMAGE_SIZE
    model = backbones.load_preset(user_models.FOUNDATION_PRESET, size, datasets.PACS_CLASS_COUNT)
    backbones.freeze_transformer(model)
    model = convert(model, layers=[])
    return FrozenBackbone(model, OutputSpec.from_model(model, True), model.input_shape[1:])


@functools.cache
def load_views(data_dir: Path, name: str) -> list[LabeledRows]:
    """Return the clean and the augmented view of a sample of a PACS domain."""
    return extract_views(
        load_backbone(), name, *pairs.load_domain(data_dir, "pacs", name, _IMAGE_SIZE)
    )
