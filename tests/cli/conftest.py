import io
import json
import shlex
import shutil
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from akaike.cli.main import main
from akaike.cli.request import DEMO_FILE


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Return a command runner whose working directory has penguins.csv and line.csv."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(DEMO_FILE, tmp_path)
    (tmp_path / "line.csv").write_text("x,y\n1,1\n2,3\n3,2\n4,5\n5,4\n")

    def run_command(arguments):
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            status = main(shlex.split(arguments) if isinstance(arguments, str) else arguments)
        return CommandResult(status, out.getvalue(), err.getvalue())

    return run_command
