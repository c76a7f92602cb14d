"""The manual's code runs, and its names, flags and links exist."""

import inspect
import re
import shlex

import keras
import numpy as np
import pytest
from absl import flags
from keras import layers
from PIL import Image

from keras_fact.cli import commands
from tests.helpers import ROOT, create_blobs, needs_tensorflow
from tools import api_reference

pytestmark = needs_tensorflow
# In reading order, in which the code blocks also run.
ORDER = """
    tutorial evaluating training choosing frozen tasks serving command-line data devices limits
    papers results api
""".split()  # noqa: SIM905
PAGES = {
    page: page.read_text()
    for page in [
        ROOT / "README.md",
        ROOT / "CONTRIBUTING.md",
        *(ROOT / "docs" / f"{name}.md" for name in ORDER),
    ]
}
PUBLIC_OBJECTS = dict(api_reference.iterate_public_objects())


def get_code_blocks(language):
    return re.findall(f"```{language}\n(.*?)```", "".join(PAGES.values()), re.DOTALL)


@pytest.mark.slow
def test_the_python_blocks_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines, (blobs, labels) = [], create_blobs([1, 1, 1, 1], 64)
    for index, (x, y) in enumerate(zip(blobs, labels, strict=True)):
        image = Image.fromarray(np.uint8(np.clip(50 * x[..., 0] + 80, 0, 255)))
        for name in f"photos/{y}/{index}.png", f"cartoons/{index}.png":
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            image.save(name)
        lines.append(f"photos/{y}/{index}.png,{y}\n")
    (tmp_path / "photos.csv").write_text("".join(lines))
    stack = [layers.Conv2D(4, 4, 4), layers.BatchNormalization(), layers.Flatten()]
    model = keras.Sequential([keras.Input((8, 8, 3)), *stack, layers.Dense(4, "softmax")])
    reviewed = (f"cartoons/{index}.png,{labels[index]}\n" for index in range(8))
    (tmp_path / "review.csv").write_text("".join(["path,label\n", *reviewed]))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(np.repeat(50 * blobs + 80, 3, axis=-1), labels, 8, epochs=40, verbose=0)
    names = {
        "other_target": np.uint8(np.clip(30 * blobs + 120, 0, 255)).repeat(3, axis=-1),
        "keras": keras,
        "model": model,
        "class_names": list("0123"),
    }
    for block in get_code_blocks("python"):
        exec(block, names)
    written = "serving/1/saved_model.pb", "result/labels.csv", "best.keras", "mixes.png"
    assert all((tmp_path / name).exists() for name in written)


def test_the_commands_and_their_flags_exist():
    lines = re.findall(r"keras-fact .*", "".join(get_code_blocks("sh")))
    assert len(lines) > 5
    for line in lines:
        _, command = flags.FLAGS(shlex.split(line))
        flags.FLAGS.unparse_flags()
        assert command in commands.COMMANDS


def test_the_api_reference_matches_the_docstrings():
    assert PAGES[api_reference.PAGE] == api_reference.render_page()


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_docstrings_have_arguments_results_and_an_example(name):
    value = PUBLIC_OBJECTS[name]
    sections = ["Args:", ">>> ", *(["Returns:"] if inspect.isfunction(value) else [])]
    assert [section for section in sections if section not in value.__doc__] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_link_targets_exist(page):
    for path, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", PAGES[page]):
        target = page.parent / path
        assert target.exists()
        assert not heading or f"#-{heading}\n" in target.read_text().lower().replace(" ", "-")


def test_the_manual_has_under_8000_words():
    excluded = api_reference.PAGE, ROOT / "CONTRIBUTING.md"
    texts = (text for page, text in PAGES.items() if page not in excluded)
    assert len(" ".join(texts).split()) < 8000
