from tools import records


def test_record_is_found_only_if_every_field_matches(tmp_path):
    path = tmp_path / "new" / "results.jsonl"
    assert records.find_record(path, {"seed": 0}) is None
    records.append_record(path, record := {"seed": 0, "device": "CPU", "accuracy": 50.0})
    assert records.find_record(path, {"seed": 0, "device": "CPU"}) == record
    assert records.find_record(path, {"seed": 0, "device": "GPU"}) is None
