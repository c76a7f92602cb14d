import pytest

from tools import records
from tools.render_results import PAGE_PATHS, render_page

ENVIRONMENT = {"backend": "JAX 1", "device": "a GPU"}


def create_record(method, seed, accuracy, loss, table="adaptation", task="usps to mnist"):
    scores = {"accuracy": accuracy, "loss": loss}
    return {"table": table, "task": task, "method": method, "seed": seed} | scores | ENVIRONMENT


def render_lines(name, results):
    return render_page(f"<!--{name}-->\nstale\n<!--end-->", results).splitlines()


@pytest.mark.parametrize("path", PAGE_PATHS, ids=lambda path: path.stem)
def test_page_matches_the_results_file(path):
    page = path.read_text("utf-8")
    expected = render_page(page, records.read_records(records.RESULTS_PATH))
    assert page == expected, "Run `python -m tools.render_results`."


def test_every_record_names_its_backend_and_device():
    assert all(x["backend"] and x["device"] for x in records.read_records(records.RESULTS_PATH))


def test_table_shows_the_newest_record_of_each_seed():
    runs = [
        ("source only", 1, 64, 2),
        ("source only", 0, 60, 1),
        ("MEC", 0, 1, 9),
        ("MEC", 0, 90, 1),
    ]
    lines = render_lines("adaptation", [create_record(*run) for run in runs])
    assert "|USPS→MNIST|**62.0**: 60.0/64.0 (1.50)|90.0 (1.00)|" in lines
    assert "*seed 0/1, a GPU, JAX 1.*" in lines


def test_method_that_lacks_a_domain_has_no_mean():
    runs = [("FACT", "photo", 90), ("FACT", "sketch", 70), ("MEC", "photo", 95)]
    results = [create_record(method, 0, x, 1, "left-out-pacs", task) for method, task, x in runs]
    assert "|mean|**80.0**|–|" in render_lines("left-out-pacs", results)


@pytest.mark.parametrize(("field", "values"), [("image_size", (112, 224)), ("version", "12")])
def test_runs_under_other_conditions_are_neither_replaced_nor_averaged(field, values):
    results = [
        create_record("FACT", seed, accuracy, 1, "fact-pacs", "sketch") | {field: value}
        for value, accuracies in zip(values, [(60, 62), (80,)], strict=True)
        for seed, accuracy in enumerate(accuracies)
    ]
    means = [line for line in render_lines("fact-pacs", results) if line.startswith("|mean")]
    assert means == ["|mean|**61.0**|", "|mean|**80.0**|"]


def test_sites_are_compared_with_the_manual_method_that_is_best_on_average():
    runs = [("a to b", 80, [70, 40]), ("b to a", 60, [30, 50])]
    results = [
        {"table": "sites", "model": "net", "data": "cells", "task": task, "label_count": 20}
        | {"is_set_aside": False, "recommended": "x", "candidates": {"y": [0, 0], "x": [ours, 0]}}
        | {"by_hand": {"first": [manual[0], 0], "second": [manual[1], 0]}}
        for task, ours, manual in runs
    ]
    assert "|net|cells|70 / 50|" in render_lines("sites", results)


def test_claim_weights_its_domains_equally_and_needs_all_of_them():
    runs = [
        ("paper's FACT", "art_painting", 0, 70),
        ("paper's FACT", "art_painting", 1, 74),
        ("paper's FACT", "sketch", 0, 60),
        ("FACT()", "sketch", 0, 65),
    ]
    settings = {"version": "1", "steps": 2000, "image_size": 112}
    results = [create_record(m, seed, x, 1, "fact-pacs", t) | settings for m, t, seed, x in runs]
    rows = {
        line.split("|")[1]: line.split("|")[2:6] for line in render_lines("claims", results)[2:-2]
    }
    budget = "2000 steps, 112 px, seed 0/1"
    assert rows["PACS, art and sketch: paper's FACT"] == ["–", "66.00", "not run", budget]
    assert rows["PACS: paper's FACT"][:2] == ["84.51", "not run"]


def test_block_without_records_has_no_table():
    assert render_lines("baseline", [])[1:-1] == ["", "*No recorded figures.*", ""]


def test_speed_tables_derive_their_ratios():
    baseline = {"table": "baseline", "case": "mix", "ms": 2.0, "baseline_ms": 20.0}
    baseline |= {"mib": 1200.0, "baseline_mib": 300.0, "lower_bound_ms": None}
    overhead = {"table": "steps", "case": "Trainer", "unit": "ms", "plain": 4.0, "ours": 5.0}
    assert "|mix|2|20|10|–|1,200/300|" in render_lines("baseline", [baseline, overhead])
    assert "|Trainer, ms|4|5|1.25|" in render_lines("steps", [baseline, overhead])


def test_label_shift_summary_counts_the_losses():
    scenarios = [("all classes", 6, 8), ("half", -3, 0), ("three", -6, 2), ("long tail", 12, 10)]
    results = [
        {"table": "label-shift", "task": "usps to mnist", "scenario": mix, "is_held_out": False}
        | {"gains": {"adapt": gains}}
        for mix, *gains in scenarios
    ]
    assert "|Tuning digits|`adapt`|4|2.2|5.0|2|1|-6.0|" in render_lines("label-shift", results)
