"""Rules on the structure of the source, checked on its syntax trees."""

import ast
from collections import Counter

from syntax_trees import SYNTAX_TREES, collect_literals, get_constants, get_unqualified_name

from akaike.criteria.criterion import CRITERIA

CLASSES = [
    node
    for tree in SYNTAX_TREES.values()
    for node in ast.walk(tree)
    if isinstance(node, ast.ClassDef)
]
#: Maps (file, string) to its meaning there, which is not a criterion.
CRITERION_HOMONYMS = {
    ("cli/converters.py", "cv"): "a method of --validate",
    ("cli/extra_tables.py", "cv"): "the option that sets the folds",
}


def iter_nodes(node_type):
    for path, tree in SYNTAX_TREES.items():
        yield from ((path, node) for node in ast.walk(tree) if isinstance(node, node_type))


def test_each_class_name_is_defined_once():
    assert [name for name, count in Counter(c.name for c in CLASSES).items() if count > 1] == []


def test_fit_classes_are_at_most_three_levels_deep():
    levels = [{"FittedModel"}]
    while levels[-1]:
        levels.append(
            {c.name for c in CLASSES if levels[-1] & set(map(get_unqualified_name, c.bases))}
        )
    assert "MixedFit" in levels[3] and not levels[4]


def test_only_public_attributes_raise():
    raising_paths = {
        path
        for path, function in iter_nodes(ast.FunctionDef)
        if {"property", "cached_property"} & set(map(get_unqualified_name, function.decorator_list))
        and any(isinstance(node, ast.Raise) for node in ast.walk(function))
    }
    # The manual specifies the errors of `Fit.dispersion` and `Fit.estimator`.
    assert raising_paths == {"api/results.py"}


def test_no_criterion_name_is_compared_outside_its_package():
    actual = set()
    for path, node in iter_nodes((ast.Compare, ast.Call)):
        if isinstance(node, ast.Compare):
            operands = [node.left, *node.comparators]
        else:
            is_affix_test = get_unqualified_name(node.func) in ("startswith", "endswith")
            operands = node.args * is_affix_test
        literals = collect_literals(ast.Tuple(operands), get_constants(SYNTAX_TREES[path]))
        if not path.startswith("criteria/"):
            actual |= {(path, name) for name in literals & CRITERIA.keys()}
    assert actual == CRITERION_HOMONYMS.keys()
