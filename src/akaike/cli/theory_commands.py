"""The commands for a known true distribution: `kl`, `pseudo-true` and `optimism`."""

import io
from pathlib import Path

import pandas as pd

from akaike.api import theory
from akaike.cli.output import print_result, print_to_stderr
from akaike.cli.request import CommandRequest
from akaike.display.atomic_write import write_atomically
from akaike.display.sections import Section


def run_kl(request: CommandRequest) -> None:
    value = theory.kl(request["g"], request["f"])
    section = Section("kl", "Kullback-Leibler divergence, in nats", pd.DataFrame({"kl": [value]}))
    document = request.get_options("g", "f") | {"kl": value}
    print_result(request["format"], lambda _: f"{value:.10g}", document, [section])


def run_pseudo_true(request: CommandRequest) -> None:
    result = theory.pseudo_true(request["truth"], request["model"], dict(request.get("fixed", ())))
    document = result.to_dict()
    measures = {name: getattr(result, name) for name in ("expected_loglik", "kl", "trace")}
    frame = pd.DataFrame(list((result.params | measures).items()), columns=["quantity", "value"])
    title = f"The member of {document['model']} nearest to {document['truth']}"
    sections = [Section("table", title, frame)]
    print_result(request["format"], lambda _: repr(result), document, sections, result.notes)


def run_optimism(request: CommandRequest) -> None:
    options = request.get_options("truth", "model", "n", "reps", "seed", "n_jobs", "progress")
    result = theory.optimism(**options, fixed=dict(request.get("fixed", ())))
    if path := request.get("plot"):
        buffer = io.BytesIO()
        result.plot().savefig(buffer, format=Path(path).suffix[1:].lower(), dpi=150)
        write_atomically(path, buffer.getvalue())
    document = result.to_dict()
    frame = result._display_table.reset_index(names="part")
    title = f"Optimism of {document['model']} on {result.n:,} values from {document['truth']}"
    sections = [Section("table", title, frame)]
    print_result(request["format"], lambda _: repr(result), document, sections, result.notes)
    if path:
        print_to_stderr(f"Wrote {path!r}.")
