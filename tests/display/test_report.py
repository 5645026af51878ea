from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import akaike as ak
from akaike.cli.main import main
from akaike.display.atomic_write import write_atomically
from akaike.display.methods import format_ranking_methods


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def render_report(result, output_directory):
    result.report(output_directory / "report.html")
    return ParsedPage((output_directory / "report.html").read_text(encoding="utf-8"))


def test_report_is_complete_and_self_contained(ranking, tmp_path):
    ranking.validate(cv=3)
    page = render_report(ranking, tmp_path)
    assert page.tags.count("svg") == len(ranking.plot())
    assert all(link.startswith("#") for link in page.links)
    for fragment in (
        *ranking.verdict,
        f"{ranking.table.aicc[0]:.2f}",
        "ak.select('y ~ a + b + c', data)",
        f"akaike {ak.__version__}, numpy",
        "validated by nested cross-validation with 3 folds",
    ):
        assert fragment in page.text
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


def test_model_names_are_html_escaped(special_name_ranking, tmp_path):
    for page in (
        render_report(special_name_ranking, tmp_path),
        ParsedPage(special_name_ranking._repr_html_()),
    ):
        assert "script" not in page.tags
        assert "<script>alert(1)</script>" in page.text
        assert "気温" in page.text
        assert "\x1b" not in page.text


def test_report_section_order(frame, tmp_path):
    fit = ak.fit("events ~ a + (1 | site)", frame, family="poisson")
    fit.check(time="day")
    text = render_report(fit, tmp_path).text
    fragments = [
        *("events ~ a + (1 | site)", "Effect of a", "order: passes", "Q-Q plot", "Coefficients"),
        *(f"{np.exp(fit.coef['a']):.3f}", "They were integrated by adaptive quadrature"),
        *(f"{fit.r2_conditional:.3f}", "Methods"),
    ]
    for fragment in fragments:
        text = text[text.index(fragment) :]


def test_column_names_and_levels_are_html_escaped(frame, tmp_path):
    name = "<script>$a$"
    levels = np.where(frame.c > 0, "<script>1", "<img src=x>")
    data = frame.assign(**{name: frame.a, "f": levels, "y": frame.a**2})
    page = render_report(ak.fit(f"y ~ `{name}` + f", data), tmp_path)
    assert not {"script", "img"} & set(page.tags)
    assert f"ns(`{name}`, 3)" in page.text
    assert f"Effect of {name}" in page.text


def test_fit_command_writes_report(frame, tmp_path):
    frame.to_csv(data_path := tmp_path / "data.csv", index=False)
    main(["fit", str(data_path), "y ~ a", "--report", str(report_path := tmp_path / "fit.html")])
    assert "akaike fit" in ParsedPage(report_path.read_text(encoding="utf-8")).text


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    def write_partially(path, content):
        with path.open("wb") as stream:
            stream.write(content[:1])
        raise OSError(28, "No space left on device")

    (target := tmp_path / "old.html").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", write_partially)
    with pytest.raises(ak.InputError, match="No space left"):
        write_atomically(target, b"new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_invalid_report_path_raises_input_error(ranking, tmp_path):
    with pytest.raises(ak.InputError, match="does not exist"):
        ranking.report(tmp_path / "missing" / "report.html")
    with pytest.raises(ak.InputError, match="is a directory"):
        ranking.report(tmp_path)


@pytest.mark.parametrize(
    ("options", "expected_text", "unexpected_text"),
    [
        ({}, "corrected for small samples (AICc)", "cross-validation"),
        ({"criterion": "bic"}, "An exact search covered the whole space (8 models)", "Akaike's"),
        ({"criterion": "cv", "cv": 60}, "leave-one-out cross-validation", "fold"),
        (
            {"criterion": "cv_mse", "cv": ak.Folds(3, groups="site")},
            "each site in one",
            "dispersion",
        ),
        ({"criterion": "cv", "cv": ak.Folds(3, time="day", gap=2)}, "gap of 2 times", "seed"),
        ({"criterion": "cv", "cv": "site"}, "6 folds given by the column site", "seed"),
        ({"keep": "a", "exclude": [("b", "c")]}, "held a. No model held b with c.", "from 0"),
        ({"max_terms": 2}, "Models had from 0 to 2 terms.", "Every model"),
        ({"within": 6}, "over the models within 6 of the best", "over all models"),
        ({"frequencies": "site"}, "as many times as its frequency", "precision"),
    ],
)
def test_methods_paragraph_reflects_options(frame, options, expected_text, unexpected_text):
    paragraph = format_ranking_methods(
        ak.select("y ~ a + b + c", frame, **options)._result, averaged=True
    )
    assert expected_text in paragraph
    assert unexpected_text not in paragraph


def test_narrow_viewport_hides_delta_se_column_and_caption(tmp_path):
    values = np.random.default_rng(0).gamma(3, size=40)
    ak.distributions(values, ["gamma", "normal"]).report(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert 'class="minor" style="text-align: right">delta_se</th>' in html
    assert '<span class="minor">delta_se is the standard error' in html


def test_report_includes_zero_inflation_odds_ratios(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    data = {"x": x, "y": rng.poisson(4, 300) * (rng.logistic(x) < 0)}
    fit = ak.fit("y ~ x + zero(x)", data, family="poisson")
    fit.report(tmp_path / "r.html")
    table = (tmp_path / "r.html").read_text("utf-8").split("Odds ratios of an extra zero")[1]
    assert f">{np.exp(fit.coef['zero(x)']):.3f}<" in table.split("</table>")[0]
