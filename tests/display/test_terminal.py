import re

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import akaike as ak
from akaike.display.terminal import format_ranking
from akaike.display.text import measure_width


def get_normalized_repr(result):
    """Return `repr(result)` with whitespace collapsed, asserting a width of at most 80."""
    text = repr(result)
    assert max(map(measure_width, text.splitlines())) <= 80
    return " ".join(text.split())


def test_fit_shows_coefficients_and_scores(linear_data):
    text = get_normalized_repr(ak.fit("y ~ x", linear_data))
    assert "Intercept 0.6000 1.149 x 0.8000 0.3464" in text
    assert "n k loglik aic aicc bic 5 3 -6.27 18.55 42.55 17.38" in text


def test_ranking_shows_table_best_model_and_verdict(ranking):
    text, best = get_normalized_repr(ranking), ranking.table.iloc[0]
    assert text.startswith("8 models of y, ranked by AICc 60 rows")
    assert f"1 a + b 4 {best.loglik:.2f} {best.aicc:.2f} 0.00 {best.weight:.3f}" in text
    assert (
        f"Best: y ~ a + b coefficient estimate se Intercept {ranking.best.coef.iloc[0]:.4g}" in text
    )
    assert text.endswith(" ".join(ranking.verdict))
    assert "weights cover" not in text
    assert "not proven" not in text


def test_colour_adds_only_escape_sequences(ranking):
    coloured = format_ranking(ranking._result, colour=True)
    assert "\x1b[1m" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured).split() == repr(ranking).split()


def test_loss_criterion_shows_no_weights(linear_data):
    text = get_normalized_repr(ak.compare(["y ~ x", "y ~ 1"], linear_data, criterion="loo_mse"))
    assert "1.812" in text or "1.811" in text
    assert "3.125" in text
    assert "weight" not in text


def test_long_models_are_shown_as_differences_from_best():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 80))).add_prefix("x")
    data["y"] = data.iloc[:, :79].sum(axis=1) + rng.normal(size=300)
    text = get_normalized_repr(ak.select("y ~ .", data, top=2, criterion="bic"))
    assert "1 best (79 terms)" in text
    assert "2 best + x79" in text
    assert "The weights cover only the 2 listed models, not all 1.2e24." in text
    assert "... and 56 more." in text


def test_ranking_with_unknown_model_count(ranking, monkeypatch):
    monkeypatch.setattr(type(ranking._result), "n_models", None)
    text = get_normalized_repr(ranking)
    assert text.startswith("Models of y, ranked by AICc")
    assert "The weights cover only the 8 listed models, not all." in text


def test_excess_columns_wrap_to_second_block(frame):
    also = ["aic", "bic", "tic", "loo", "cv", "gcv", "loo_mse", "cv_mae"]
    text = get_normalized_repr(
        ak.compare({"a long name " * 30: "y ~ a", "b": "y ~ b"}, frame, also=also)
    )
    assert all(f" {name} " in text for name in also)


def test_model_names_are_escaped_and_aligned(special_name_ranking):
    lines = repr(special_name_ranking).splitlines()
    assert "\x1b" not in repr(special_name_ranking)
    rows = [line for line in lines if re.match(r"\s+\d  ", line)]
    assert len(rows) == 3
    assert len({measure_width(row[: re.search(r"\d\.\d\d ", row).end()]) for row in rows}) == 1


def test_flags_are_shown_next_to_their_models(frame):
    text = get_normalized_repr(ak.compare(["y ~ a", "log(y) ~ a"], frame))
    assert "log(y) ~ a [unsupported]" in text
    assert "Note: Flagged unsupported" in text


def test_model_without_k_or_coefficients(frame):
    candidates = {"ridge": ak.Estimator("y ~ a + b", Ridge()), "mean": "y ~ 1"}
    ranking = ak.compare(candidates, frame, criterion="cv_mse", cv=3)
    assert "1 ridge - -" in get_normalized_repr(ranking)
    assert "coefficient" not in get_normalized_repr(ranking) + get_normalized_repr(ranking.best)


def test_distribution_shows_parameters():
    ranking = ak.distributions([1.0, 2.0, 3.5, 1.5, 2.0], ["exponential"])
    assert "Best: exponential parameter estimate rate 0.5000" in get_normalized_repr(ranking)


def test_validation(ranking):
    validation = ranking.validate(cv=3)
    text = get_normalized_repr(validation)
    assert "nested cross-validation with 3 folds" in text
    assert f"{validation.table.honest['deviance']:.3f}" in text
    assert " a 1.00" in text


def test_factor_with_many_levels_is_truncated_before_other_coefficients():
    rng = np.random.default_rng(0)
    data = {"id": np.arange(300) % 60, "x": rng.normal(size=300), "f": rng.choice([*"abc"], 300)}
    data["y"] = rng.normal(data["x"])
    text = str(ak.select("y ~ C(id) + f + x", data, keep=["C(id)", "f"]))
    names = [line.split()[0] for line in text.split("coefficient")[1].splitlines()[1:25]]
    assert names[:2] + names[-3:] == ["Intercept", "C(id)[T.1]", "f[T.b]", "f[T.c]", "x"]
    assert "and 39 more of C(id)." in text
