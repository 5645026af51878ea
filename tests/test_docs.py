"""Documentation examples run, links resolve, and the reference is complete."""

import doctest
import inspect
import re
import shlex
import sys
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import akaike as ak
from akaike.families.catalogue import FAMILIES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_FENCE_PATTERN = re.compile(r"^```(\w*)[^\n]*\n(.*?)^```", re.MULTILINE | re.DOTALL)

parametrize_pages = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: str(page.relative_to(ROOT))
)


def read_page(page):
    return page.read_text(encoding="utf-8")


def iter_commands(block):
    """Yield (arguments, redirect target or None) for each `akaike` command in `block`.

    Commands that require a cluster or standard input are skipped.
    """
    for line in block.replace("\\\n", " ").splitlines():
        if not (line := line.removeprefix("$ ")).startswith("akaike "):
            continue
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        tokens = list(lexer)
        if {"-", "<", "<<"} & set(tokens) or "--scheduler" in line:
            continue
        end = next((i for i, token in enumerate(tokens) if token in ("|", ">")), None)
        yield tokens[:end], tokens[-1] if tokens[-2] == ">" else None


def run_command(arguments, monkeypatch):
    """Run the command line with `arguments` as `sys.argv` and return its exit code."""
    monkeypatch.setattr(sys, "argv", arguments)
    try:
        return import_module("akaike.cli.main").main() or 0
    except SystemExit as exit_request:
        return exit_request.code or 0


@parametrize_pages
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, namespace = read_page(page), {"__name__": "__main__"}
    for fence in CODE_FENCE_PATTERN.finditer(text):
        language, block = fence.groups()
        if language == "python":
            # Pad with newlines so that traceback line numbers match the page.
            padding = "\n" * text.count("\n", 0, fence.start(2))
            exec(compile(padding + block, str(page), "exec"), namespace)
        elif language in ("console", "sh"):
            for arguments, output_path in iter_commands(block):
                capsys.readouterr()
                assert run_command(arguments, monkeypatch) == 0, shlex.join(arguments)
                if output_path:
                    Path(output_path).write_text(capsys.readouterr().out, encoding="utf-8")


def test_commands_are_extracted_from_code_block():
    block = """
$ akaike select a.csv "y ~ I(x > 0)" \\
    --top 3 > out.txt
akaike demo  # a comment
akaike select - "y ~ x"
akaike select a.csv "y ~ x" --scheduler ADDRESS
pip install akaike
"""
    select_arguments = ["akaike", "select", "a.csv", "y ~ I(x > 0)", "--top", "3"]
    assert list(iter_commands(block)) == [(select_arguments, "out.txt"), (["akaike", "demo"], None)]


def collect_anchors(page):
    headings = re.findall(r"^#+ (.+)", CODE_FENCE_PATTERN.sub("", read_page(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages
def test_relative_links_resolve(page):
    prose, broken_links = re.sub(r"`[^`\n]*`", "", CODE_FENCE_PATTERN.sub("", read_page(page))), []
    for link in re.findall(r'(?:\]\(|\b(?:src|href)=")([^)"\s]+)', prose):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in collect_anchors(target)):
            broken_links.append(link)
    assert not broken_links


def test_index_links_every_page():
    index = ROOT / "docs/README.md"
    linked_pages = {index.parent / link for link in re.findall(r"\]\(([^)#]+)", read_page(index))}
    assert not set(PAGES[1:]) - linked_pages - {index}


def test_manual_lists_every_family():
    assert not FAMILIES.keys() - set(re.findall(r"`(\w+)`", read_page(ROOT / "docs/models.md")))


def collect_reference_names(heading):
    """Return the identifiers in code spans under `heading` in docs/reference.md."""
    section = read_page(ROOT / "docs/reference.md").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", section))))


def test_reference_lists_every_public_name():
    assert not {*ak.__all__, "SubsetSelector"} - collect_reference_names("Names")


@pytest.mark.parametrize("function_name", ["fit", "select", "compare", "distributions"])
def test_reference_lists_every_option(function_name):
    documented = collect_reference_names("Names") | collect_reference_names("Options")
    assert not inspect.signature(getattr(ak, function_name)).parameters.keys() - documented


@pytest.mark.parametrize("class_name", ["Ranking", "Fit", "DistributionFit", "Validation"])
def test_reference_lists_every_public_member(class_name):
    data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1.5, 3, 2, 5, 4, 7, 9, 8]}
    ranking = ak.select("y ~ x", data)
    instance = {
        "Ranking": ranking,
        "Fit": ranking.best,
        "DistributionFit": ak.distributions(data["y"], ["normal"]).best,
        "Validation": ranking.validate(cv=4),
    }[class_name]
    documented = collect_reference_names(class_name)
    if isinstance(instance, ak.Fit):
        documented |= collect_reference_names("Fit")
    assert not {name for name in dir(instance) if not name.startswith("_")} - documented


@pytest.mark.parametrize(
    "name", sorted({*ak.__all__} - {"DistributionFit", "Fit", "InputError", "Ranking"})
)
def test_docstring_example_runs(name):
    docstring = inspect.getdoc(getattr(ak, name))
    assert "Parameters\n----------" in docstring
    examples = doctest.DocTestParser().get_doctest(docstring, {}, name, None, 0)
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted and not result.failed
