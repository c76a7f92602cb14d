import os
import unicodedata

import pytest

import keras_fact as kf
from keras_fact.data.image_dataset import get_image_dataset
from keras_fact.reporting.spreadsheets import write_csv
from tests.helpers import needs_tensorflow, read_label_names, read_labels, write_images

pytestmark = needs_tensorflow
IMAGE_PATHS = "x/my photo.png", "x/é, 2.png", "y/3.PNG"


@pytest.fixture
def read_list(tmp_path):
    write_images(tmp_path, "a.jpg", "b.jpg", "c.jpg", "#1.jpg", "0.png", "1.png", "d.jpg", "d.png")

    def read_list_text(text, encoding="utf-8", **options):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return kf.data.from_list_file(tmp_path / "list.csv", 2, **options)

    return read_list_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,cat\nb,dog", "cat dog"),
        ("a cat\nb dog", "cat dog"),
        ("id,breed\na,cat\nb.jpg,dog", "cat dog"),
        ("id,label\n0,0\n1,0\nc,1", "0 0 1"),
        ('a.jpg,cat\n#1.jpg,fox\n#b.jpg,dog\n# A note, with "a quote', "cat fox"),
        (",path,species\n4,a.jpg,cat\n9,b.jpg,dog", "cat dog"),
        ("Fotos 2024\nDatei;Art\na.jpg;cat\nDatei;Art\nb.jpg;dog", "cat dog"),
        ("a.jpg,1.0\nb.jpg,1.50\nc.jpg,2.0", "1.0 1.50 2.0"),
        ("a.jpg,1.0\nb.jpg,0E+00", "1 0"),
        ("My photos,\n,\na.jpg,cat\nb.jpg,dog", "cat dog"),
        ("path,y\na.jpg,0\nb.jpg,1", "0 1"),
        ('path,label,notes\na.jpg,cat,"one\ntwo"\nb.jpg,dog,', "cat dog"),
        ("a.jpg,cat\n./a.jpg,cat\nb.jpg,dog", "cat cat dog"),
        ("a.jpg,caf\u00e9\nb.jpg,cafe\u0301", "caf\u00e9 caf\u00e9"),
    ],
)
def test_each_row_keeps_its_label(text, expected, read_list):
    assert read_label_names(read_list(text)) == expected.split()


def test_labels_may_contain_spaces_and_leading_zeros(read_list):
    assert read_list('a.jpg "grade 1"\nb.jpg "grade 2"').class_names == ["grade 1", "grade 2"]
    assert read_list("a.jpg sea lion\nb.jpg cat").class_names == ["cat", "sea lion"]
    for text in "a.jpg,02\nb.jpg,01", "a.jpg,2\nb.jpg,1.0":
        assert read_label_names(read_list(text, class_names=["01", "02"])) == ["02", "01"]


@pytest.mark.parametrize(
    "text",
    [",path\n0,a.jpg\n1,b.jpg", "id,path,label\n1,a.jpg,\n2,b.jpg,", "path,split\na.jpg,train"],
)
def test_other_columns_do_not_become_labels(text, read_list):
    assert read_list(text).element_spec.shape == (2, 2, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,x,y,species\na.jpg,3,14,cat", "3 columns"),
        ("a.jpg 0 10\nb.jpg 1 11", "several columns"),
        ("a.jpg cat train\nb.jpg dog test", "several columns"),
        ("a.jpg cat indoor\nb.jpg sea lion outdoor", "several columns"),
        (",id,label\n0,1,cat\n1,0,dog", "Several columns .* name its images"),
        ("tabby,cat\na,cat\nb,dog", "Line 1 .* no image path"),
        ("a.jpg,0.5\nb.jpg,1\nc.jpg,1.0", "'1.0' beside '1'"),
        ('path,label,review_weight\na.jpg,cat,"1,000"', "decimals or thousands"),
        ("path,label,review_weight\na.jpg,cat,0.5", "positive integer"),
        ("path,label\na.jpg,sea, lion", "2 columns"),
        ("0,a.jpg\n1,b.jpg", "counts its rows"),
        ("path,label\nscan,fox\na.jpg,cat", "Line 2 .* no image path"),
        ("scan1,fox\na.jpg,cat", "Line 1 .* no image path"),
        ("a,cat\nd,dog", "Line 2 .* Add the suffix"),
        ("a.jpg,cat\nb.jpg,dog\n./a.jpg,dog", "Lines 1 and 3 .* 'cat' and 'dog'"),
        ('path,label,notes\na.jpg,cat,"5 cm\nb.jpg,dog,', "Line 2 .* quotation mark"),
        pytest.param("a.jpg,cat\nb.jpg," + "x" * 140_000, "Line 2 .* field larger", id="long cell"),
    ],
)
def test_ambiguous_rows_are_refused(text, message, read_list):
    with pytest.raises(ValueError, match=message):
        read_list(text)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [("cp1251", ["кошка", "собака"]), ("gbk", ["狗", "猫"]), ("shift_jis", ["ねこ", "犬"])],
)
def test_other_code_pages_are_refused(encoding, names, read_list):
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        read_list("a.jpg,{}\nb.jpg,{}".format(*names), encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_short_unicode_lists_keep_their_symbols(encoding, read_list):
    assert read_label_names(read_list("a.jpg;±\nb.jpg;≥5", encoding)) == ["±", "≥5"]


@pytest.mark.parametrize(("stored", "typed"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_paths_match_in_either_accent_encoding(stored, typed, read_list, tmp_path):
    write_images(tmp_path, unicodedata.normalize(stored, "été/forêt/é.png"))
    assert len(read_list(unicodedata.normalize(typed, "été/forêt/é.png,cat"))) == 1


def test_a_list_without_the_label_0_warns_unless_the_classes_are_given(read_list):
    text = "a.jpg 1\nb.jpg 2"
    with pytest.warns(UserWarning, match="is 1, which becomes index 0"):
        assert read_labels(read_list(text)) == [0, 1]
    assert read_labels(read_list(text, class_names=range(3))) == [1, 2]


@pytest.mark.parametrize(
    ("class_names", "labels"),
    [
        (["1.0", "2.0"], ["1.0", "2.0"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["01", "1"], ["01", "1"]),
        (["1E+03", "1,000"], ["1E+03", "1,000"]),
        (["0.5", "1.0"], ["0,5", "1"]),
    ],
)
def test_a_label_matches_a_class_as_typed_or_else_by_value(class_names, labels, read_list):
    text = "a.jpg;{1}\nb.jpg;{0}".format(*labels)
    assert read_labels(read_list(text, class_names=class_names)) == [1, 0]


@pytest.mark.parametrize("label", ["1,000", "2.100"])
def test_an_ambiguous_number_matches_no_class(label, read_list):
    with pytest.raises(ValueError, match="classes do not match"):
        read_list(f"a.jpg;{label}", class_names=["1", "1000", "2.1", "2.10"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.jpg 1.5\nb.jpg -20\n", [1.5, -20]),
        ("path;angle\na.jpg;1,5\nb.jpg;−20,0\n", [1.5, -20]),
        ("a.jpg,15e-1\nb.jpg,-20.0\n", [1.5, -20]),
        ("a.jpg,1.500\nb.jpg,20.000", [1.5, 20]),
        ("a.jpg;0,250\nb.jpg;2,000", [0.25, 2]),
    ],
)
def test_a_list_gives_values_however_they_are_written(text, expected, read_list):
    assert get_image_dataset(read_list(text, regression=True)).labels.tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg;nan", "'nan', which is not a number"),
        ("a.jpg;1e50", "range of float32"),
        ("a.jpg;1,234.5", "not a number"),
        ("a.jpg;1,500", "'1,500' may separate decimals or thousands"),
        ('a.jpg,2.5\nb.jpg,"3,000"', "'3,000' may separate"),
        ("a.jpg;3.000\nb.jpg;4.500", "'3.000' may separate"),
        ("a.jpg\t900\nb.jpg\t4.000", "'4.000' may separate"),
    ],
)
def test_an_invalid_or_ambiguous_value_is_refused(text, message, read_list):
    with pytest.raises(ValueError, match=message):
        read_list(text, regression=True)


def test_a_written_csv_reads_back_any_path_and_label(tmp_path):
    names = ["a\\b.png", "a/b.png", 'c; "d", e|f/1.png', os.fsdecode(b"\xe9/\xff.png"), "g\nh.png"]
    labels = ["=a", "'=a", "-1", "1.0", "'b"]
    paths = [str(write_images(tmp_path, *names) / name) for name in names]
    write_csv(tmp_path / "review.csv", ("path", "label"), zip(paths, labels, strict=True))
    dataset = kf.data.from_list_file(tmp_path / "review.csv", 2, class_names=labels)
    assert get_image_dataset(dataset).image_paths == paths
    assert read_labels(dataset) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("{0} 0\n{1} 2\n{2} 1", "utf-8"),
        ("{0}  1\r\n\r\n{1}\t3 \r\n# note\r\n{2} 2\r\n", "utf-8-sig"),
        ('path,label\n{0},0\n,\n"{1}",2.0\n{2},1\n', "utf-8"),
        ("My photos\n\nid;file;Label;\n7;{0};ant;\n8;{1};sea lion;\n9;{2};bee;\n", "utf-16"),
        ("20\t{0}\n100\t{1}\n30\t{2}\n", "utf-8"),
        ("image | class\n{0} | ant\n{1} | sea lion\n{2} | bee\n", "cp1252"),
    ],
)
@pytest.mark.parametrize("separator", "/\\")
def test_common_delimiters_headers_and_encodings_are_parsed(text, encoding, separator, tmp_path):
    write_images(tmp_path, *IMAGE_PATHS)
    (tmp_path / "list").write_bytes(
        text.format(*IMAGE_PATHS).replace("/", separator).encode(encoding)
    )
    rows = kf.data.from_list_file(tmp_path / "list", 2)
    assert [(int(x[0, 0, 0]), int(y)) for x, y in rows] == [(0, 0), (1, 2), (2, 1)]


def test_list_files_share_numeric_labels_and_may_be_unlabeled(tmp_path):
    write_images(tmp_path / "images", *IMAGE_PATHS)
    for name, text in {"a": "{0} 1\n{1} 4", "b": "{2} 2", "c": "{0}\n{2}"}.items():
        (tmp_path / name).write_text(text.format(*IMAGE_PATHS), "utf-8")
    a, b, c = kf.data.from_list_file([tmp_path / n for n in "abc"], 2, root=tmp_path / "images")
    assert (read_labels(a), read_labels(b), a.class_names) == ([0, 3], [1], ["1", "2", "3", "4"])
    assert c.element_spec.shape == (2, 2, 3)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["{0} 1\nmissing.png 2"], "Line 2 .* does not exist"),
        (["{0} 1\n{2}"], "Line 2 .* no label"),
        (["{0} 1\n\nx/photo 2"], "Line 3 .* no image path"),
        (["{0},1,train"], "2 columns"),
        (["{0} dog\n{2} Dog"], "'dog' beside 'Dog'"),
        (["{0} 1\n{1} 2\n{2} n/a"], "'n/a' among numbers"),
        (["{0} -1"], "label -1"),
        (["{0} 0\n{2} 1", "{0} 1\n{2} 2"], "from 0, and"),
        ([""], "lists no images"),
    ],
)
def test_invalid_list_files_raise_descriptive_errors(texts, message, tmp_path):
    write_images(tmp_path, *IMAGE_PATHS)
    for index, text in enumerate(texts):
        (tmp_path / str(index)).write_text(text.format(*IMAGE_PATHS), "utf-8")
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        kf.data.from_list_file([tmp_path / str(index) for index in range(len(texts))], 2)


def test_a_review_file_keeps_its_columns_below_a_row_of_units(tmp_path):
    write_images(tmp_path, "1.png", "2.png", "3.png")
    lines = ["path,label,review_weight", ",,-", "1.png,'=a,1.9E+01", "2.png,,7", "3.png,b,"]
    (tmp_path / "review.csv").write_text("\n".join(lines))
    dataset = kf.data.from_list_file(tmp_path / "review.csv", 4, skip_unlabeled=True)
    assert dataset.class_names == ["=a", "b"]
    assert [(int(label), int(weight)) for _, label, weight in dataset] == [(0, 19), (1, 1)]
