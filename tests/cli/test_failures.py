import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import akaike as ak
from akaike.api import entry_points
from akaike.api.ranking import SearchInterrupted
from akaike.cli.flags import FORMATS
from akaike.display.text import measure_width

SELECT = "select line.csv 'y ~ x'"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("selct", "Did you mean 'select'?"),
        ("--nonsense", "--nonsense"),
        ("select line.csv", "required: FORMULA"),
        ("select line.csv y '~' x", "Put quotes round a formula"),
        (f"{SELECT} --critrion bic", "Did you mean '--criterion'?"),
        (f"{SELECT} --top many", "--top: expected a whole number, not 'many'"),
        (f"{SELECT} --exclude x", "expected two terms"),
        (f"{SELECT} --also cv --cv x --repeats 2", "Give --cv a number"),
        (f"{SELECT} --family poisson --trials x", "only for --family binomial"),
        (f"{SELECT} --truth 2", "--simulate"),
        (f"{SELECT} --simulate 2 --truth 9", "from 1 to 2"),
        (f"{SELECT} --average --importance --format csv", "CSV holds one table"),
        (f"{SELECT} --report missing/out.html", "does not exist"),
        ("select lines.csv 'y ~ x'", "Did you mean 'line.csv'?"),
        ("select line.csv 'y ~ `\x1b[2J`'", "There is no column"),
        ("select - 'y ~ x' --predict -", "not both"),
        ("compare line.csv 'gama: y ~ x'", "Did you mean 'gamma'?"),
        ("compare line.csv 'a=y ~ x' 'a=y ~ 1'", "'a' is listed twice"),
        ("compare line.csv '=y ~ x'", "a name before the ="),
        ("optimism normal normal --n 5 --plot b.doc", ".png"),
    ],
)
def test_invalid_input_prints_one_line_error(run_cli, command, message):
    status, out, err = run_cli(command)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert "\x1b" not in err


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
@pytest.mark.parametrize("command", ["select line.csv", "select penguins.csv --predict line.csv"])
def test_report_does_not_overwrite_linked_input_file(run_cli, create_link, command):
    original_bytes = Path("line.csv").read_bytes()
    create_link("line.csv", "out.html")
    status, _, err = run_cli(f"{command} 'no ~ columns' --report out.html")
    assert status == 2
    assert "would overwrite an input file" in err
    assert Path("line.csv").read_bytes() == original_bytes


def test_report_does_not_overwrite_file_redirected_to_stdin(run_cli, monkeypatch):
    with open("line.csv") as stream:
        monkeypatch.setattr("sys.stdin", stream)
        assert "would overwrite" in run_cli("select - 'y ~ x' --report line.csv").err


def test_interrupt_prints_partial_ranking_and_skips_other_outputs(run_cli, monkeypatch):
    ranking = ak.Ranking(replace(ak.select("y ~ x", "line.csv")._result, exact=False))

    def raise_interrupt(*args, **options):
        raise SearchInterrupted(ranking)

    monkeypatch.setattr(entry_points, "select", raise_interrupt)
    status, out, _ = run_cli(f"{SELECT} --average --report out.html")
    assert status == 130
    assert "not proven" in out
    assert "Best so far: y ~ 1" in out
    assert "averaged" not in out
    assert ranking._result.verdict is None
    assert not Path("out.html").exists()


def test_internal_error_is_not_reported_as_input_error(run_cli, monkeypatch):
    monkeypatch.setattr(entry_points, "select", lambda *args, **options: 1 / 0)
    status, _, err = run_cli(SELECT)
    assert (status, err.count("\n")) == (1, 1)
    monkeypatch.setenv("AKAIKE_DEBUG", "1")
    with pytest.raises(ZeroDivisionError):
        run_cli(SELECT)


def test_broken_pipe_exits_silently():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    command = [sys.executable, "-m", "akaike", "kl", "0.5,0.5", "0.2,0.8"]
    process = subprocess.run(command, stdout=write_fd, stderr=subprocess.PIPE)
    os.close(write_fd)
    assert (process.returncode, process.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("arguments", "slow_modules"),
    [
        (["select", "--help"], {"numpy", "pandas", "rich"}),
        (["demo"], {"matplotlib", "scipy.stats", "jinja2", "sklearn"}),
    ],
)
def test_slow_modules_are_imported_lazily(arguments, slow_modules):
    script = (
        f"import sys, akaike.cli.main as m; assert not m.main({arguments}); print(*sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert slow_modules.isdisjoint(process.stdout.decode().splitlines()[-1].split())


_CELLS = st.sampled_from(
    ["0", "1", "2", "3.5", "-1", "1e300", "inf", "", "NA", "a", "気", '"', "=1"]
)
_NUMBERS = st.integers(0, 9).map(str)
_ROWS = st.one_of(
    st.lists(st.lists(cells, min_size=min_size, max_size=3), max_size=12)
    for cells, min_size in ((_NUMBERS, 3), (_NUMBERS | _CELLS, 3), (_CELLS, 0))
)
_TERMS = st.sampled_from(
    ["a", "b", ".", "0", "C(a)", "log(b)", "poly(a, 2)", "I(a^2)", "offset(b)", "bs(a, df=4)"]
)
_RIGHT_HAND_SIDES = st.recursive(
    _TERMS, lambda s: st.builds("({} {} {})".format, s, st.sampled_from("+-*:/"), s), max_leaves=4
)
_FORMULAS = st.builds("{} ~ {}".format, st.sampled_from(["y", "y", "log(y)"]), _RIGHT_HAND_SIDES)


@settings(max_examples=120)
@given(
    rows=_ROWS,
    command=st.sampled_from(["select", "compare", "fit"]),
    formula=st.one_of(_FORMULAS, _FORMULAS, _FORMULAS, st.text("yab~+-*:()`,.^1 \n", max_size=10)),
    flags=st.sampled_from(
        [[], ["--also", "loo,tic"], ["--predict", "t.csv"], ["--family", "poisson"]]
    ),
    output_format=st.sampled_from(FORMATS),
)
def test_generated_input_never_causes_internal_error(
    run_cli, rows, command, formula, flags, output_format
):
    Path("t.csv").write_text("\n".join(map(",".join, ["yab", *rows])), encoding="utf-8")
    result = run_cli([command, "t.csv", formula, *flags, "--format", output_format])
    assert result.status in (0, 2), result.err
    assert bool(result.out) == (result.status == 0)
    if result.status == 0 and output_format == "table":
        assert max(map(measure_width, result.out.splitlines())) <= 80
    if result.status == 0 and output_format == "json":
        assert result.json["n"] > 0
