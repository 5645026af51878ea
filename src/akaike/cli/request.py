"""Parsed command-line arguments, and their validation before a command runs."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from akaike.display.atomic_write import resolve_output_path
from akaike.formula.syntax import Node, parse_sides
from akaike.runtime.errors import InputError, format_list

DEMO_FILE = Path(__file__).with_name("demo") / "penguins.csv"
IMAGE_SUFFIXES = (".png", ".svg", ".pdf")
_EXTRA_TABLE_FLAGS = (
    "check",
    "summary",
    "covariance",
    "effects",
    "importance",
    "average",
    "predict",
    "quantile",
    "survival",
    "validate",
    "validate_on",
    "coefficients",
    "simulate",
)


def _is_same_file(source: str, target: Path) -> bool:
    """Return whether `source` and `target` are the same file.

    Symbolic links, hard links and redirected standard input are detected.
    """
    with suppress(OSError, ValueError, AttributeError):
        source_stat = (
            os.fstat(sys.stdin.fileno()) if source == "-" else os.stat(os.path.expanduser(source))
        )
        return os.path.samestat(source_stat, target.stat())
    return False


def _find_group_columns(node: Node) -> Iterator[str]:
    """Yield the grouping columns, after the `|`, of each random term in `node`."""
    if node.is_random:
        yield from node.children[-1].iter_columns()
    elif node.kind != "call":
        for part in node.children:
            yield from _find_group_columns(part)


def _get_group_columns(arguments: Mapping[str, Any]) -> list[str]:
    """Return the grouping columns of the random terms in a command's formulas."""
    formulas = [candidate.formula for candidate in arguments.get("formulas", ())]
    formulas += [arguments["formula"]] if "formula" in arguments else []
    sides = (parse_sides(formula, str)[1] for formula in formulas)
    return list(dict.fromkeys(name for side in sides for name in _find_group_columns(side)))


class CommandRequest(dict[str, Any]):
    """The supplied command-line arguments, keyed by name."""

    def __init__(self, arguments: Mapping[str, Any], command_line: str) -> None:
        super().__init__(arguments)
        self.command_line = command_line
        if self["command"] == "demo":
            self["file"] = str(DEMO_FILE)

    def get_options(self, *names: str) -> dict[str, Any]:
        """Return the subset of the arguments `names` that were supplied."""
        return {name: self[name] for name in names if name in self}

    def get_save_options(self) -> dict[str, Any]:
        return self.get_options("exact_baseline", "group_effects")

    def validate_flags(self) -> None:
        sources = list(self.get_options("file", "predict", "validate_on").values())
        if sources.count("-") > 1:
            raise InputError(
                "Standard input can supply the data or the rows of --predict or --validate-on, "
                "not both. Give a file for one."
            )
        outputs = self.get_options("report", "plot", "save")
        for flag, path in outputs.items():
            if path == "-":
                raise InputError(f"--{flag} needs the name of a file, not '-'.")
            target = resolve_output_path(path)
            if any(_is_same_file(source, target) for source in sources):
                raise InputError(
                    f"--{flag} {path!r} would overwrite an input file. Choose another name."
                )
        if len(set(map(resolve_output_path, outputs.values()))) < len(outputs):
            raise InputError("--save and --report name the same file. Choose another for one.")
        if "save" in self and "group_effects" not in self and (groups := _get_group_columns(self)):
            raise InputError(
                f"The model has an effect for each group of {format_list(groups)}, which may "
                "identify people. With --save, give --group-effects to store each group's label "
                "and effect, or --no-group-effects to store only the population model."
            )
        if "plot" in self and Path(self["plot"]).suffix.lower() not in IMAGE_SUFFIXES:
            raise InputError(
                f"--plot needs a name that ends in one of {format_list(IMAGE_SUFFIXES)}."
            )
        if "validate" in self and "validate_on" in self:
            raise InputError("--validate and --validate-on are mutually exclusive. Give only one.")
        table_flags = [
            f"--{name.replace('_', '-')}" for name in self.get_options(*_EXTRA_TABLE_FLAGS)
        ]
        if "predict" in self and self.get_options("survival", "quantile"):
            table_flags.remove("--predict")
        elif "effects" in self and "survival" in self:
            table_flags.remove("--survival")
        if self["format"] == "csv" and len(table_flags) > 1:
            raise InputError(
                f"CSV holds one table, and {format_list(table_flags)} each make one. "
                "Use --format json."
            )
