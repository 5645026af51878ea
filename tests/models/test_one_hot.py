"""One-hot indicators of all levels, where thresholds or a baseline replace the intercept."""

import numpy as np
import pandas as pd
import pytest

import akaike as ak


@pytest.mark.parametrize(
    ("response", "family", "options"), [("o", "ordinal", {}), ("Surv(t, e)", "cox", {"time": 1})]
)
def test_redundant_indicator_does_not_change_predictions(tmp_path, response, family, options):
    rng = np.random.default_rng(0)
    g, x = rng.integers(3, size=200), rng.normal(size=200)
    data = pd.DataFrame(np.eye(3)[g], columns=list("abc")).assign(x=x, e=1)
    data["o"] = np.digitize(x + g + rng.logistic(size=200), [0, 1])
    data["t"] = rng.exponential(np.exp(x))
    reduced, full = (
        ak.fit(f"{response} ~ x + a + b{extra_term}", data, family=family)
        for extra_term in ("", " + c")
    )
    pd.testing.assert_frame_equal(full.predict(data, **options), reduced.predict(data, **options))
    assert full.score("cv") == pytest.approx(reduced.score("cv"))
    full.save(tmp_path / "model.json", exact_baseline=family == "cox")
    loaded = ak.load(tmp_path / "model.json")
    np.testing.assert_allclose(
        loaded.predict(data, **options).iloc[:, 0], reduced.predict(data, **options).iloc[:, 0]
    )
    assert full.predict(data.head(1).assign(a=1, b=1, c=1), **options).isna().all(axis=None)
