import base64
import contextlib
import io

import numpy as np
import pytest
from PIL import Image

from keras_fact.data import from_list_file
from keras_fact.reporting.encoding import encode_image
from keras_fact.reporting.review_form import render_review_form
from keras_fact.reporting.spreadsheets import write_csv
from tests.reporting.browser import launch_browser, open_page

HOST_PAGE = """<!DOCTYPE html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:;
  style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<style>body { font: 16px/1.5 system-ui; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
</style><body>"""
SPECIAL_NAMES = ["<b>", "</script>", "=1+1", "1.0", "1", 'a,"b"', "é"]
# The class "1" has its own digit.
SPECIAL_KEYS = "2345167"
MANY_NAMES = [*(f"class_{index}" for index in reversed(range(198))), "Éclair", "sub" * 30]


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


def create_images(directory, count):
    """Write images whose pixel values are their indices, and return them under their paths."""
    images = {
        str(directory / f"<i>é, '{index}'.png"): Image.new("L", (8, 8), index)
        for index in range(count)
    }
    for path, image in images.items():
        image.save(path)
    return images


def write_report(path, images, class_names):
    examples = {name: [Image.new("RGB", (8, 8))] * 4 for name in class_names[:2]}
    path.write_text(HOST_PAGE + render_review_form(images, class_names, examples), "utf-8")
    return path


@pytest.fixture
def open_form(browser, tmp_path):
    """Return a function that opens a form, and moves the focus into it with the Tab key."""
    with contextlib.ExitStack() as stack:

        def open_form(class_names, image_count=4, width=1200):
            images = create_images(tmp_path, image_count)
            report = write_report(tmp_path / "report.html", images, class_names)
            page = stack.enter_context(open_page(browser, report, width))
            page.keyboard.press("Tab")
            return page

        yield open_form


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def save_labels(page, directory):
    with page.expect_download() as download:
        press_keys(page, "Escape", "s")
    path = directory / download.value.suggested_filename
    download.value.save_as(path)
    return path


def read_labels(path, **options):
    """Return the label of each labeled image, under the image's index."""
    dataset = from_list_file(path, 8, skip_unlabeled=True, **options)
    return {int(np.max(image)): np.asarray(label).item() for image, label in dataset}


def get_strip_labels(page):
    return page.locator(".strip button").all_text_contents()


def test_labels_typed_across_a_reload_are_read_back(open_form, tmp_path):
    page, expected = open_form(SPECIAL_NAMES, 20), [3 * index % 7 for index in range(20)]
    assert page.locator(".classes .name").all_text_contents() == SPECIAL_NAMES
    assert page.locator(".classes kbd").all_text_contents() == list(SPECIAL_KEYS)
    assert page.locator(".examples img").count() == 6
    assert page.locator("[aria-pressed=true]").count() == 0
    press_keys(page, *(SPECIAL_KEYS[label] for label in expected[:10]))
    page.reload()
    assert page.text_content(".progress") == "10 of 20 labeled"
    press_keys(page, "Tab", *(SPECIAL_KEYS[label] for label in expected[10:]))
    path = save_labels(page, tmp_path)

    assert path.name == "review.csv"
    assert read_labels(path, class_names=SPECIAL_NAMES) == dict(enumerate(expected))
    rows = zip(create_images(tmp_path, 20), (SPECIAL_NAMES[x] for x in expected), strict=True)
    write_csv(tmp_path / "expected.csv", ["path", "label"], rows)
    assert path.read_bytes() == (tmp_path / "expected.csv").read_bytes()
    assert "--support_set" in page.text_content(".message")
    assert page.locator("b, i").count() == 0


def test_undo_restores_the_previous_answer_and_unsure_is_saved_blank(open_form, tmp_path):
    page = open_form(["cat", "dog"])
    press_keys(page, "u", "1", "?", "2", "ArrowLeft", "1")
    assert get_strip_labels(page) == ["cat", "unsure", "cat", "–"]
    page.reload()
    press_keys(page, "Tab", "u")
    assert page.text_content(".caption") == "Image 3 of 4: dog"
    assert page.text_content(".progress") == "2 of 4 labeled, 1 unsure"
    path = save_labels(page, tmp_path)
    assert len(path.read_bytes().splitlines()) == 5
    assert read_labels(path, class_names=["cat", "dog"]) == {0: 0, 2: 1}


def test_search_finds_one_of_200_classes(open_form, tmp_path):
    page = open_form(MANY_NAMES, 5, width=400)
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    page.keyboard.type("/\nzz\n")
    assert page.text_content(".error") == "No class matches."
    press_keys(page, "Backspace", "Backspace")
    page.keyboard.type("class 1\necl\n?s_19")
    assert page.locator(".classes button").count() == 9
    press_keys(page, "ArrowDown", "ArrowDown", "Enter")
    page.keyboard.type("sub\n")
    names = {0: "class_1", 1: "Éclair", 3: "class_196", 4: MANY_NAMES[-1]}
    expected = {index: MANY_NAMES.index(name) for index, name in names.items()}
    assert read_labels(save_labels(page, tmp_path), class_names=MANY_NAMES) == expected


def test_a_regression_accepts_only_unambiguous_numbers(open_form, tmp_path):
    page = open_form([], 5)
    press_keys(page, "/")
    for text in ["5 us", "1,250", "1.2.3", "0x10", "1e39", "-"]:
        page.keyboard.type(f"{text}\n")
        assert "Type " in page.text_content(".error")
        assert page.text_content(".progress") == "0 of 5 labeled"
        press_keys(page, "ControlOrMeta+a", "Backspace")
    page.keyboard.type("-2,5\n0\n?1.125\n1e3")  # Save includes the value still in the text box.
    path = save_labels(page, tmp_path)
    assert read_labels(path, regression=True) == {0: -2.5, 1: 0, 3: 1.125, 4: 1000}
    # Without the fourth decimal, the reader rejects a file in which this is the only fraction.
    assert b",1.1250\r\n" in path.read_bytes()


def test_another_report_or_batch_does_not_inherit_progress(open_form, tmp_path):
    page = open_form(["cat", "dog"])
    press_keys(page, "1")
    for name, image_count, expected in [("other", 4, 0), ("report", 3, 0), ("report", 4, 1)]:
        images = create_images(tmp_path, image_count)
        page.goto(write_report(tmp_path / f"{name}.html", images, ["cat", "dog"]).as_uri())
        assert page.text_content(".progress") == f"{expected} of {image_count} labeled"


def test_modified_repeated_and_outside_keys_assign_no_label(open_form):
    page = open_form(["cat", "dog"])
    press_keys(page, "Control+1", "Alt+1", "Meta+1")
    for _ in range(3):
        page.keyboard.down("2")
    page.mouse.click(1, 1)
    press_keys(page, "1")
    assert get_strip_labels(page) == ["dog", "–", "–", "–"]


def test_a_tiny_image_is_enlarged_and_can_be_zoomed_and_panned(open_form):
    page = open_form(["cat", "dog"])
    picture = page.locator(".viewport img")
    initial = picture.bounding_box()
    press_keys(page, "z")
    zoomed = picture.bounding_box()
    assert zoomed["width"] == pytest.approx(2 * initial["width"]) and initial["width"] > 300
    press_keys(page, "ArrowRight")
    assert picture.bounding_box()["x"] < zoomed["x"]
    press_keys(page, "Escape")
    assert picture.bounding_box() == initial


def test_the_form_works_with_a_mouse_and_without_storage(open_form):
    page = open_form(["cat", "dog"])
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw 0; }})")
    page.reload()
    for name in ["dog", "Unsure", "cat", "Undo", "Image 4", "cat"]:
        page.get_by_role("button", name=name).first.click()
    assert get_strip_labels(page) == ["dog", "unsure", "–", "cat"]
    assert "does not store" in page.text_content(".error")


def test_no_images_give_no_form():
    assert render_review_form({}, ["cat", "dog"], {}) == ""


def test_encode_image_downscales_large_images_and_preserves_tiny_ones():
    def decode_image(uri):
        return Image.open(io.BytesIO(base64.b64decode(uri.split(",")[1])))

    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), "uint8")
    np.testing.assert_array_equal(decode_image(encode_image(Image.fromarray(pixels), 512)), pixels)
    large = Image.new("L", (1024, 256))
    assert decode_image(encode_image(large, 512)).size == (512, 128)
    assert decode_image(encode_image(large)).size == large.size == (1024, 256)
