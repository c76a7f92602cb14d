import doctest
import importlib
import pkgutil

import keras
import numpy as np
import pytest
from PIL import Image

import keras_fact
from tests.helpers import needs_tensorflow, write_images

NAMES = [module.name for module in pkgutil.walk_packages(keras_fact.__path__, "keras_fact.")]
MODULES = [importlib.import_module(name) for name in NAMES]
EXAMPLES = [
    test for module in MODULES for test in doctest.DocTestFinder().find(module) if test.examples
]


@needs_tensorflow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_docstring_example(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"photos/{name}/{index}.png" for name in ("cat", "dog") for index in range(2)]
    write_images(tmp_path, *names)
    (tmp_path / "photos.csv").write_text("".join(f"{x},{x.split('/')[1]}\n" for x in names))
    write_images(tmp_path, "scans/images/1.png", "scans/masks/1.png", image=Image.new("L", (12, 8)))
    example.globs |= {"keras": keras, "np": np}
    assert doctest.DocTestRunner().run(example).failed == 0
