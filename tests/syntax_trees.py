"""The syntax trees of the source, by path relative to the package."""

import ast
from pathlib import Path

import akaike

PACKAGE_ROOT = Path(akaike.__file__).parent

SYNTAX_TREES = {
    path.relative_to(PACKAGE_ROOT).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in PACKAGE_ROOT.rglob("*.py")
}


def get_unqualified_name(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def collect_literals(node, constants):
    """Return the literals that the operand `node` equals or contains."""
    if isinstance(node, ast.Name):
        node = constants.get(node.id)
    if isinstance(node, ast.Constant):
        return {node.value}
    elements = getattr(node, "elts", None) or getattr(node, "keys", [])
    return {literal for element in elements for literal in collect_literals(element, constants)}


def get_constants(tree):
    """Return the value node of each module-level assignment, by name."""
    assignments = (node for node in tree.body if isinstance(node, ast.Assign))
    return {get_unqualified_name(node.targets[0]): node.value for node in assignments}
