import io
import json

import pandas as pd
import pytest

import akaike as ak


def test_json_is_strict_and_unrounded(frame):
    ranking = ak.compare(["y ~ a", "log(y) ~ a"], frame)
    actual = json.loads(ranking.to_json(), parse_constant=pytest.fail)
    assert list(actual) == [
        "n",
        "n_models",
        "exact",
        "criterion",
        "notes",
        "table",
        "best",
        "checks",
    ]
    assert (actual["n"], actual["n_models"], actual["exact"]) == (60, 2, True)
    assert [row["aicc"] for row in actual["table"]] == [ranking.table.aicc[0], None]


def test_csv_preserves_full_precision(ranking):
    actual = pd.read_csv(io.StringIO(ranking.to_csv()), dtype=str)
    assert list(actual) == list(ranking.table)
    assert list(map(float, actual.loglik)) == ranking.table.loglik.tolist()
    assert actual.terms[0] == "a + b"


def test_markdown(linear_data):
    assert ak.compare(["y ~ x"], linear_data).to_markdown() == (
        "**1 model of y, ranked by AICc**\n\n"
        "| model |   k | loglik |  aicc | delta | delta_se | weight |\n"
        "| ----- | --: | -----: | ----: | ----: | -------: | -----: |\n"
        "| y ~ x |   3 |  -6.27 | 42.55 |  0.00 |     0.00 |  1.000 |\n"
    )


def test_latex(linear_data):
    lines = ak.compare(["y ~ x"], linear_data).to_latex().splitlines()
    assert lines[lines.index(r"\midrule") + 1 :] == [
        r"y $\sim$ x & $3$ & $-6.27$ & $42.55$ & $0.00$ & $0.00$ & $1.000$ \\",
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]


def test_long_latex_table_uses_longtable(frame):
    ranking = ak.select("y ~ a + b + c + events + site + day", frame)
    assert r"\begin{longtable}" in ranking.to_latex()
    assert "These are the first 3 of 64 rows." in ranking.to_latex(3)
    with pytest.raises(ak.InputError, match="rows must be"):
        ranking.to_markdown(0)


def test_model_names_are_escaped_in_every_format(special_name_ranking):
    assert "\n'=1+1|" in special_name_ranking.to_csv()
    assert r"\<script\>" in special_name_ranking.to_markdown()
    assert r"\$x\textasciicircum{}\$ \& 50\%\_" in special_name_ranking.to_latex()
    texts = [
        special_name_ranking.to_csv(),
        special_name_ranking.to_markdown(),
        special_name_ranking.to_latex(),
        special_name_ranking.to_json(),
    ]
    assert "\x1b" not in "".join(texts)
    assert all("気温" in text for text in texts[:3])
