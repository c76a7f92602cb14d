from tools import records
from tools.render_results import PAGE_PATH, render_page

ENVIRONMENT = {"backend": "JAX 1", "device": "a GPU"}


def create_record(method, seed, accuracy, loss, table="adaptation", task="usps to mnist"):
    scores = {"accuracy": accuracy, "loss": loss}
    return {"table": table, "task": task, "method": method, "seed": seed} | scores | ENVIRONMENT


def render_lines(name, results):
    return render_page(f"<!--{name}-->\nstale\n<!--end-->", results).splitlines()


def test_page_matches_the_results_file():
    page = PAGE_PATH.read_text("utf-8")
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


def test_block_without_records_has_no_table():
    assert render_lines("baseline", [])[1:-1] == ["", "*No recorded figures.*", ""]


def test_speed_tables_derive_their_ratios():
    baseline = {"table": "baseline", "case": "mix", "ms": 2.0, "baseline_ms": 20.0}
    baseline |= {"mib": 1200.0, "baseline_mib": 300.0, "lower_bound_ms": None}
    overhead = {"table": "overheads", "case": "Trainer", "unit": "ms", "plain": 4.0, "ours": 5.0}
    assert "|mix|2|20|10|–|1,200/300|" in render_lines("baseline", [baseline, overhead])
    assert "|Trainer, ms|4|5|1.25|" in render_lines("overheads", [baseline, overhead])


def test_label_shift_summary_counts_losses_and_the_kept_fraction_of_the_best_gain():
    scenarios = [("all classes", 6, 8), ("half", -3, 0), ("three", -6, 2), ("long tail", 12, 10)]
    results = [
        {"table": "label-shift", "scenario": mix, "is_held_out": False, "gains": {"adapt": gains}}
        for mix, *gains in scenarios
    ]
    assert "|`adapt`|4|2.2|75%|25%|2|1|-6.0|" in render_lines("label-shift-tuning", results)
