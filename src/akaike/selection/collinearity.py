"""Collinearity of numeric terms: the `max_correlation` constraint and VIF notes."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from akaike.formula.evaluate import SPLINES, Evaluator
from akaike.formula.formula import Formula
from akaike.formula.syntax import Node
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, format_list

_MAX_VIF = 10


def _get_numeric_terms(formula: Formula, evaluator: Evaluator) -> dict[int, Node]:
    """Map each single-variable numeric term to its node, or a basis to its argument.

    Products are omitted, because their correlations depend on the origins of their factors.
    """
    return {
        i: node.children[0] if node.is_call("poly", *SPLINES) else node
        for i, (node, *other_factors) in enumerate(formula.terms)
        if not other_factors and not evaluator.is_categorical(node)
        if formula.labels[i] not in formula.lower_degrees
    }


def _compute_correlations(nodes: Sequence[Node], evaluator: Evaluator) -> Floats:
    """Compute the correlation matrix of `nodes`; a constant has 0, even on the diagonal."""
    values = np.array([evaluator.evaluate_finite(node) for node in nodes])
    values = values.reshape(-1, evaluator.row_count)
    counts = evaluator.counts
    assert counts is not None
    values -= values[:, :1].copy()
    values /= np.abs(values).max(axis=1, keepdims=True, initial=1e-300)
    values -= (values @ counts / counts.sum())[:, None]
    values *= np.sqrt(counts)
    products = values @ values.T
    norms = np.sqrt(np.maximum(np.diag(products), 1e-300))
    return np.asarray(products / np.outer(norms, norms))


def find_correlated_pairs(
    formula: Formula,
    prerequisites: Sequence[Sequence[int]],
    evaluator: Evaluator,
    max_correlation: object,
    notes: list[str],
) -> list[tuple[int, int]]:
    """Return the term pairs within one part whose correlation exceeds `max_correlation`.

    Pairs of a term and one of its `prerequisites` are exempt.
    """
    if max_correlation is None:
        return []
    if (
        isinstance(max_correlation, bool)
        or not isinstance(max_correlation, Real)
        or not 0 <= float(max_correlation) <= 1
    ):
        raise InputError(f"max_correlation must be a number from 0 to 1, not {max_correlation!r}.")
    numeric_terms = _get_numeric_terms(formula, evaluator)
    terms = list(numeric_terms)
    r = _compute_correlations(list(numeric_terms.values()), evaluator)
    pairs = {
        (terms[i], terms[j]): r[i, j]
        for i, j in np.argwhere(np.triu(np.abs(r) > float(max_correlation) + 1e-12, 1)).tolist()
        if terms[i] not in prerequisites[terms[j]] and terms[j] not in prerequisites[terms[i]]
        if formula.get_part_name(terms[i]) == formula.get_part_name(terms[j])
    }
    if pairs:
        descriptions = (
            f"{formula.labels[a]} with {formula.labels[b]} ({r:.2f})" for (a, b), r in pairs.items()
        )
        notes.append(
            f"For a correlation beyond {float(max_correlation):g}, no model has "
            f"{format_list(descriptions, 6)}."
        )
    return list(pairs)


def get_vif_notes(formulas: Sequence[Formula], evaluator: Evaluator) -> list[str]:
    """Return a note on variance inflation factors above `_MAX_VIF`.

    Each column is represented by its first term only, because x and x² do not compete.
    """
    nodes_by_columns: dict[frozenset[str], Node] = {}
    for formula in formulas:
        for node in _get_numeric_terms(formula, evaluator).values():
            nodes_by_columns.setdefault(frozenset(node.iter_columns()), node)
    nodes = list(nodes_by_columns.values())
    # With no residual degrees of freedom, every term is a linear combination of the others.
    if not 1 < len(nodes) < evaluator.row_count - 1:
        return []
    r = _compute_correlations(nodes, evaluator)
    np.fill_diagonal(r, 1.0)
    eigenvalues, eigenvectors = np.linalg.eigh(r)
    vifs = eigenvectors**2 @ (1 / np.maximum(eigenvalues, 1e-14))
    high_vif_labels = [
        f"{nodes[i].text} ({f'{vifs[i]:,.1f}' if vifs[i] < 1e6 else 'over a million'})"
        for i in np.argsort(-vifs, kind="stable")
        if vifs[i] > _MAX_VIF
    ]
    note = (
        f"Among the numeric terms, the variance inflation factor is over {_MAX_VIF} for "
        f"{format_list(high_vif_labels, 6)}. Such a coefficient changes its meaning from model to "
        "model, so trust averaged predictions more than its average."
    )
    return [note] if high_vif_labels else []
