"""Entry point: run a command and map its outcome to an exit status."""

import gc
import io
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module

from akaike.cli.converters import convert_keywords_to_flags
from akaike.cli.parser import parse_arguments
from akaike.cli.request import CommandRequest
from akaike.cli.unused_flags import reject_unused_flags
from akaike.display.text import sanitize_text
from akaike.runtime.errors import InputError
lazy from akaike.runtime.cluster import connect

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
_DEFAULT_LEVEL = 0.95
# Module of each command, imported only when the command runs.
_COMMAND_MODULES = {
    "fit": "fit_command",
    "predict": "predict_command",
    "kl": "theory_commands",
    "pseudo_true": "theory_commands",
    "optimism": "theory_commands",
}


def _run_command(argv: Sequence[str]) -> None:
    request = CommandRequest(parse_arguments(argv), shlex.join(["akaike", *argv]))
    request.validate_flags()
    reject_unused_flags(request)
    request.setdefault("level", _DEFAULT_LEVEL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Terminal tables keep the stream's encoding. The other formats are files, so use UTF-8.
        encoding = None if request["format"] == "table" else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="replace")
    name = request["command"].replace("-", "_")
    module = import_module(f"akaike.cli.{_COMMAND_MODULES.get(name, 'ranking_commands')}")
    command = getattr(module, f"run_{name}")
    with ExitStack() as stack:
        if "scheduler" in request:
            stack.enter_context(connect(request["scheduler"]))
        command(request)


def _report_error(message: str, status: int) -> int:
    print(f"akaike: {sanitize_text(message)}", file=sys.stderr)
    return status


def _discard_stdout() -> None:
    """Redirect stdout to the null device, so that Python's flush at exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run_with_exit_status(argv: Sequence[str]) -> int:
    try:
        try:
            _run_command(argv)
        finally:
            sys.stdout.flush()
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    except InputError as error:
        return _report_error(convert_keywords_to_flags(str(error)), EXIT_BAD_INPUT)
    except KeyboardInterrupt:
        return _report_error("Interrupted.", EXIT_INTERRUPTED)
    except MemoryError:
        message = "There is not enough memory. Ask for fewer models, terms or resamples."
        return _report_error(message, 1)
    except BrokenPipeError:
        _discard_stdout()
        return EXIT_BROKEN_PIPE
    except OSError as error:
        _discard_stdout()
        return _report_error(f"{error.strerror or error}.", 1)
    except Exception as error:
        if os.environ.get("AKAIKE_DEBUG"):
            raise
        cause = f"{type(error).__name__}: {error}"
        message = f"Internal error in akaike ({cause}). Set AKAIKE_DEBUG=1 for a traceback."
        return _report_error(message, 1)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    if argv is not None:
        return _run_with_exit_status(argv)
    # Running as the main program. Imports create many long-lived objects, which the garbage
    # collector would scan repeatedly, and again at exit.
    gc.set_threshold(100_000)
    status = _run_with_exit_status(sys.argv[1:])
    gc.freeze()
    return status
