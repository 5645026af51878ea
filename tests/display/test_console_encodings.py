import io
from contextlib import redirect_stdout

import numpy as np
import pytest

import akaike as ak
from akaike.cli.main import main


def capture_stdout(encoding, action):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding)) as console:
        action()
    console.flush()
    return console.buffer.getvalue().decode(encoding)


@pytest.fixture(scope="module")
def results():
    rng = np.random.default_rng(0)
    data = {"y": rng.poisson(rng.gamma(2, 3, 40)), "気温": rng.normal(size=40), "größe": range(40)}
    ranking = ak.select("y ~ .", data, family="poisson", criterion="qaicc")
    return [
        ranking,
        ranking[3],
        ranking.validate(cv=2),
        ak.pseudo_true("exponential(rate=1)", "normal"),
        ak.optimism("exponential(rate=1)", "normal", 20, reps=50),
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "ascii", "utf-8"])
def test_every_result_prints_in_each_encoding(results, encoding):
    text = capture_stdout(encoding, lambda: print(*results, sep="\n"))
    assert max(map(len, text.splitlines())) <= 80
    assert ("größe" in text) == (encoding in ("cp1252", "utf-8"))
    assert ("気温" if encoding in ("cp932", "utf-8") else r"\u6c17\u6e29") in text


def test_notes_and_verdicts_are_ascii(results):
    assert "c-hat" in results[0].notes[0]
    assert "".join([*results[0].notes, results[0].verdict[1]]).isascii()


def test_cli_bars_use_characters_of_console_encoding():
    text = capture_stdout("cp1252", lambda: main(["demo"]))
    assert "====" in text and "?" not in text
