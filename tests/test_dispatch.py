"""Dispatch is polymorphic: no code branches on a family name or a model class."""

import ast

import pytest
from syntax_trees import SYNTAX_TREES, collect_literals, get_constants, get_unqualified_name

from akaike.families.names import FAMILY_CLASS_PATHS
from akaike.univariate.catalogue import FAMILIES

BASE_CLASS_NAMES = {
    "Family",
    "UnivariateFamily",
    "FittedModel",
    "Objective",
    "SubsetProblem",
    "Candidate",
}
FAMILY_NAMES = {*FAMILY_CLASS_PATHS, *FAMILIES}
FAMILY_DIRECTORIES = ("families/", "univariate/families/")

_LAPLACE_REASON = "the Laplace approximation, not the Laplace distribution"
_POOLING_REASON = "selects the pooled fit, which the lower layer of the candidate cannot import"
#: Maps (file, checked family name or class) to the reason for the exemption. "table" denotes a
#: dictionary keyed by family names.
ALLOWED_CHECKS = {
    ("selection/candidates.py", "Candidate"): "checks the type of a user's argument",
    ("imputation/candidates.py", "Model"): _POOLING_REASON,
    ("imputation/candidates.py", "Estimator"): _POOLING_REASON,
    ("models/model.py", "laplace"): _LAPLACE_REASON,
    ("models/engine/programs.py", "laplace"): _LAPLACE_REASON,
    ("adapters/sm/links.py", "logistic"): "translates SciPy's name",
    ("adapters/sm/readers.py", "geometric"): "translates statsmodels' name",
    ("theory/closed_forms.py", "beta"): "SciPy's name, in a pair of SciPy distributions",
    ("theory/closed_forms.py", "table"): "closed forms, by SciPy's names",
    ("univariate/catalogue.py", "table"): "translates SciPy's names",
    ("theory/distribution.py", "laplace"): "SciPy's name, for a fault in its density",
}


def find_model_classes():
    nodes = (node for tree in SYNTAX_TREES.values() for node in ast.walk(tree))
    classes = [
        (n.name, set(map(get_unqualified_name, n.bases)))
        for n in nodes
        if isinstance(n, ast.ClassDef)
    ]
    class_names = set(BASE_CLASS_NAMES)
    while subclass_names := {name for name, bases in classes if bases & class_names} - class_names:
        class_names |= subclass_names
    return class_names


MODEL_CLASS_NAMES = find_model_classes()


def iter_dispatch_checks(tree):
    """Yield the family names that `tree` compares against and the classes that it checks."""
    constants = get_constants(tree)
    for node in ast.walk(tree):
        match node:
            case ast.Compare():
                yield from FAMILY_NAMES & collect_literals(
                    ast.Tuple([node.left, *node.comparators]), constants
                )
            case ast.MatchValue():
                yield from FAMILY_NAMES & collect_literals(node.value, constants)
            case ast.Dict() if len(FAMILY_NAMES & collect_literals(node, constants)) > 1:
                yield "table"
            case ast.MatchClass():
                yield from MODEL_CLASS_NAMES & {get_unqualified_name(node.cls)}
            case ast.Call(func=ast.Name("isinstance" | "issubclass"), args=[_, class_argument]):
                yield from MODEL_CLASS_NAMES & set(
                    map(get_unqualified_name, ast.walk(class_argument))
                )


def test_no_code_branches_on_family_name_or_model_class():
    checked_trees = {
        path: tree for path, tree in SYNTAX_TREES.items() if not path.startswith(FAMILY_DIRECTORIES)
    }
    actual = {
        (path, name) for path, tree in checked_trees.items() for name in iter_dispatch_checks(tree)
    }
    assert actual == ALLOWED_CHECKS.keys()


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("family.name == 'poisson'", "poisson"),
        ("name not in ('other', 'gev')", "gev"),
        ("ODD = 'gamma'\nname != ODD", "gamma"),
        ("{'t': 1, 'beta': 2}[name]", "table"),
        ("match name:\n case 'cox': pass", "cox"),
        ("isinstance(fit, str | cox.CoxFit)", "CoxFit"),
        ("match problem:\n case LinearProblem(): pass", "LinearProblem"),
    ],
)
def test_each_dispatch_pattern_is_detected(code, expected):
    assert list(iter_dispatch_checks(ast.parse(code))) == [expected]
