"""Argument parsers of the commands. Slow imports are avoided so that --help is fast."""

import re
import sys
from argparse import SUPPRESS, Action, ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

from akaike import __version__
from akaike.cli import converters, flags
from akaike.cli.request import DEMO_FILE
from akaike.runtime.errors import InputError, check_choice, format_suggestion

_FILE_HELP = "a CSV, TSV, Excel or Parquet file, or - for standard input"
_DISTRIBUTION_HELP = "a distribution, such as 'normal(mean=1, sd=2)'"
#: Summary and example arguments of each command.
COMMANDS = {
    "demo": ("rank models of the bundled penguin data", "--report penguins.html"),
    "select": ("rank every sub-model of a formula", 'cars.csv "mpg ~ ." --criterion bic --top 20'),
    "compare": ("rank the models that you list", 'cars.csv "mpg ~ wt" "gamma: mpg ~ wt"'),
    "fit": ("fit one model", 'cars.csv "mpg ~ wt + hp" --also loo'),
    "dist": ("rank distributions for a column", "hours.csv lifetime --censored running"),
    "predict": ("predict from a model that --save wrote", "model.json new.csv --format csv"),
    "kl": ("the Kullback-Leibler divergence D(g || f)", '"poisson(mean=2)" "poisson(mean=3)"'),
    "pseudo-true": ("a family's member nearest to a truth", '"exponential(rate=1)" normal'),
    "optimism": ("simulate a log-likelihood's optimism", '"exponential(rate=1)" normal --n 100'),
}


class _CommandParser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        formatter = partial(RawDescriptionHelpFormatter, max_help_position=26)
        super().__init__(
            allow_abbrev=False, argument_default=SUPPRESS, formatter_class=formatter, **options
        )
        # Before Python 3.14, values such as -1,0,1 and -1e3 were parsed as flags.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        period = "" if message.endswith("?") else "."
        raise InputError(f"{message[0].upper()}{message[1:]}{period} See '{self.prog} --help'.")

    @property
    def flag_names(self) -> list[str]:
        return [flag for action in self._actions for flag in action.option_strings]


class _PrintDataAction(Action):
    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> NoReturn:
        sys.stdout.write(DEMO_FILE.read_text(encoding="utf-8"))
        parser.exit()


def _add_data_arguments(parser: _CommandParser, name: str) -> None:
    is_ranking, is_regression = name != "fit", name != "dist"
    if name == "demo":
        help_text = "print the penguin data as CSV and exit"
        parser.add_argument("--data", action=_PrintDataAction, nargs=0, help=help_text)
    else:
        parser.add_argument("file", metavar="FILE", help=_FILE_HELP)
    if name == "compare":
        help_text = "each may have a name, family and link, as in 'full=binomial probit: y ~ x'"
        parser.add_argument(
            "formulas",
            metavar="FORMULA",
            nargs="+",
            type=converters.parse_candidate,
            help=help_text,
        )
    elif name == "dist":
        parser.add_argument("column", metavar="COLUMN", help="the values")
        flags.add_distribution_flags(parser)
    elif name != "demo":
        parser.add_argument("formula", metavar="FORMULA", help="such as 'y ~ a * b + log(x)'")
    if name in ("select", "compare", "fit"):
        flags.add_model_flags(parser, is_search=name == "select")
    if name in ("select", "demo"):
        flags.add_search_flags(parser)
    flags.add_scoring_flags(parser, is_ranking, is_distribution=name == "dist")
    if is_ranking:
        flags.add_post_ranking_flags(parser, is_regression)
    else:
        flags.add_post_fit_flags(parser)
    flags.add_output_flags(parser, is_ranking)
    if name != "demo":
        flags.add_read_flags(parser)
    flags.add_execution_flags(parser)


def _add_predict_arguments(parser: _CommandParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file that --save or save() wrote")
    parser.add_argument("new", metavar="FILE", nargs="?", help=f"the rows to predict: {_FILE_HELP}")
    flags.add_saved_model_flags(parser)
    flags.add_output_flags(parser, is_ranking=False)
    flags.add_read_flags(parser)


def _add_theory_arguments(parser: _CommandParser, name: str) -> None:
    if name == "kl":
        help_text = f"{_DISTRIBUTION_HELP}, or probabilities, such as 0.2,0.8"
        parser.add_argument(
            "g",
            metavar="G",
            type=converters.parse_distribution_argument,
            help=f"the truth: {help_text}",
        )
        parser.add_argument(
            "f",
            metavar="F",
            type=converters.parse_distribution_argument,
            help="the model, likewise",
        )
    else:
        parser.add_argument("truth", metavar="TRUTH", help=_DISTRIBUTION_HELP)
        parser.add_argument("model", metavar="MODEL", help="a family's name, such as normal")
        flags.add_fixed_flag(parser)
    if name == "optimism":
        flags.add_simulation_flags(parser)
        flags.add_execution_flags(parser)
    flags.add_output_flags(parser, is_ranking=False)


def build_command_parser(name: str) -> _CommandParser:
    summary, example = COMMANDS[check_choice("command", name, COMMANDS)]
    parser = _CommandParser(
        prog=f"akaike {name}",
        description=f"{summary[0].upper()}{summary[1:]}.\n\nexample:\n  akaike {name} {example}",
    )
    parser.set_defaults(command=name)
    if name in ("kl", "pseudo-true", "optimism"):
        _add_theory_arguments(parser, name)
    elif name == "predict":
        _add_predict_arguments(parser)
    else:
        _add_data_arguments(parser, name)
    positionals = [str(action.metavar) for action in parser._actions if not action.option_strings]
    parser.usage = " ".join(["%(prog)s", *positionals, *["..."] * (name == "compare"), "[options]"])
    return parser


def _build_root_parser() -> _CommandParser:
    commands = "\n".join(f"  {name:<13}{summary}" for name, (summary, _) in COMMANDS.items())
    parser = _CommandParser(
        prog="akaike",
        usage="akaike COMMAND [arguments] [options]",
        description="Which model will do best on new data, and how sure can you be?\n\n"
        f"commands:\n{commands}",
        epilog="Start with 'akaike demo'. For a command's options, 'akaike COMMAND --help'.",
    )
    parser.add_argument("--version", action="version", version=f"akaike {__version__}")
    return parser


def _escape_na_codes(argv: Sequence[str]) -> list[str]:
    """Rewrite the value of --na so that a code such as -- is not parsed as a flag.

    A comma is appended, because argparse removes the value even from `--na=--`.
    """
    escaped = []
    remaining = iter(argv)
    for argument in remaining:
        if argument == "--na" and (codes := next(remaining, None)) is not None:
            argument = f"--na={codes}"
        escaped.append(argument + "," * argument.startswith("--na="))
    return escaped


def parse_arguments(argv: Sequence[str]) -> dict[str, Any]:
    """Return the supplied arguments by name. --help and --version raise `SystemExit`."""
    if not argv or argv[0].startswith("-"):
        root_parser = _build_root_parser()
        root_parser.parse_args(argv[:1] or ["--help"])
        root_parser.error("name a command first")
    parser = build_command_parser(argv[0])
    namespace, unknown = parser.parse_known_intermixed_args(_escape_na_codes(argv[1:]))
    if unknown and unknown[0].startswith("--"):
        flag = unknown[0].partition("=")[0]
        suggestion = format_suggestion(flag, parser.flag_names)
        raise InputError(f"Unknown flag {flag}.{suggestion} See '{parser.prog} --help'.")
    if unknown:
        parser.error(f"did not expect {unknown[0]!r}. Put quotes round a formula")
    return vars(namespace)
