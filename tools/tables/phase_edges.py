"""FACT's analysis: the similarity of phase-only reconstructions to edge maps."""

import functools
from typing import Any

import numpy as np
from scipy import ndimage

from keras_fact.ops import amplitude_mix, phase_only
from tools import datasets
from tools.records import Record
from tools.tables.runs import RunConfig, Runs


def generate_runs(config: RunConfig) -> Runs:
    reconstructions = {
        "phase only": phase_only,
        "amplitude only": lambda images: amplitude_mix(0 * images, images, 1),
        "original": lambda images: images,
    }

    def compute_similarities(method: str) -> Record:
        """Return the mean cosine between the magnitudes of the reconstruction and each edge map."""
        images, _ = datasets.read_pacs(config.data_dir, "photo", "crossval", 224)
        gray = images.mean(axis=-1, dtype="float32")
        edge_maps = {
            "sobel": [ndimage.generic_gradient_magnitude(x, ndimage.sobel) for x in gray],
            "laplacian": [ndimage.laplace(x) for x in gray],
        }
        rows = _normalize_magnitudes(reconstructions[method](gray[..., None]))
        return {
            name: round(float(np.sum(rows * _normalize_magnitudes(maps)) / len(rows)), 3)
            for name, maps in edge_maps.items()
        }

    for method in reconstructions:
        yield {"task": "photo", "method": method}, functools.partial(compute_similarities, method)


def _normalize_magnitudes(images: Any) -> np.ndarray:
    """Return each image's absolute values as a row of unit length."""
    rows = np.abs(np.asarray(images)).reshape(len(images), -1)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
