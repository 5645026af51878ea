"""Tests of the model file format: the documents that the reader accepts and rejects."""

import json
from pathlib import Path

import numpy as np
import pytest
from saved_cases import make_new_rows, make_table

import akaike as ak
from akaike.serialization import document

V1_DIRECTORY = Path(__file__).with_name("v1")
LINEAR_JSON = (V1_DIRECTORY / "linear.json").read_text()


def write_and_load(tmp_path, content):
    (path := tmp_path / "model.json").write_bytes(content.encode())
    return ak.load(path)


def test_non_finite_numbers_are_encoded_as_strict_json():
    values = np.array([[1.5, np.nan], [np.inf, -np.inf]])
    actual = json.loads(document.encode_document({"values": values}))["values"]
    assert actual == [[1.5, None], ["inf", "-inf"]]
    np.testing.assert_array_equal(document.to_floats(actual), values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is truncated"),
        (LINEAR_JSON[:9], "is truncated"),
        (LINEAR_JSON[:-3], "is truncated"),
        (LINEAR_JSON.replace('"n": 150', '"n": NaN'), "NaN is not JSON"),
        (LINEAR_JSON.replace('"n": 150', '"n": 151'), "was edited"),
        (LINEAR_JSON.replace('"n": 150', '"n": 1e999'), "was edited"),
        (LINEAR_JSON.replace('"version": 1', '"version": 3'), "version 3.*Upgrade akaike"),
        ("x,y\n1,2\n", "not an akaike model file"),
        ('{"table": []}', "not an akaike model file"),
        ("[1]", "not an akaike model file"),
    ],
    ids=range(10),
)
def test_invalid_files_are_rejected(content, message, tmp_path):
    with pytest.raises(ak.InputError, match=message):
        write_and_load(tmp_path, content)


def test_missing_file_raises(tmp_path):
    with pytest.raises(ak.InputError, match="cannot be read: No such file"):
        ak.load(tmp_path / "none.json")


@pytest.mark.parametrize("name", ["linear", "gamma", "mixed"])
def test_json_formatting_does_not_affect_loading(name, tmp_path):
    content = json.loads((V1_DIRECTORY / f"{name}.json").read_text(), parse_int=float)
    text = json.dumps(content, indent=2, sort_keys=True)
    actual = write_and_load(tmp_path, "\ufeff" + text.replace("\n", "\r\n")).predict(
        make_new_rows()
    )
    assert actual.equals(ak.load(V1_DIRECTORY / f"{name}.json").predict(make_new_rows()))


def test_stored_expression_is_not_executed(tmp_path):
    content = json.loads(LINEAR_JSON)
    content["columns"][1]["product"][0]["expression"] = f"open('{tmp_path / 'made'}', 'w')"
    content["checksum"] = document.compute_checksum(content)
    with pytest.raises(ak.InputError, match=r"does not follow the format.*cannot call open"):
        write_and_load(tmp_path, json.dumps(content))
    assert not (tmp_path / "made").exists()


def test_failed_save_preserves_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (path := tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    with pytest.raises(ak.InputError, match="No space"):
        ak.fit("y ~ x", make_table()).save(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
