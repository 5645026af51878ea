"""Tests that separated models in version 1 files predict limiting values, as in release 0.2.0."""

import json
from pathlib import Path

import numpy as np
import pytest

import akaike as ak

DIRECTORY = Path(__file__).parent / "v1_separated"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
NEW_ROWS = {"g": list("acac"), "x": [0, 0, 2, -2], "site": [0, 1, 99, 2]}


@pytest.mark.parametrize("name", EXPECTED)
def test_separated_model_matches_recorded_predictions(name):
    options = {"time": 0.5} if name == "cox" else {}
    actual = ak.load(DIRECTORY / f"{name}.json").predict(NEW_ROWS, **options)
    assert actual["upper"].isna().any()
    np.testing.assert_allclose(actual, np.array(EXPECTED[name], float), rtol=1e-8, atol=1e-14)
