"""Test whether a design identifies its variance parameters.

The covariance matrix of the rows is linear in the variances and covariances of the random effects,
so they are identified if its derivatives in them are linearly independent. The Gram matrix of those
derivatives is a sum over groups, and needs no n × n matrix.
"""

from itertools import combinations_with_replacement

import numpy as np

from akaike.core.designs import PredictorDesigns
from akaike.core.response import Response
from akaike.formula.groups import Groups, RandomDesign
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError, format_list

# The smallest eigenvalue of a normalised Gram matrix that is not rounding error.
_RANK_TOLERANCE = 1e-11


def _cross_groups(first: Groups, second: Groups) -> Ints:
    """Return each row's index among the combinations of two grouping factors."""
    inner, outer = sorted([first, second], key=len, reverse=True)
    if inner is outer or inner.is_nested_in(outer):
        return inner.codes
    return np.asarray(np.unique(inner.codes * len(outer) + outer.codes, return_inverse=True)[1])


def _get_term_products(
    first: RandomDesign, second: RandomDesign, weighted_first: Floats, second_matrix: Floats
) -> Floats:
    """Return tr(A B) for each derivative A of `first` and B of `second`."""
    group_codes = _cross_groups(first.groups, second.groups)
    sums = np.array(
        [[np.bincount(group_codes, a * b) for b in second_matrix] for a in weighted_first]
    )
    products = np.tensordot(sums, sums, (2, 2))
    a, b = np.transpose(first.free_entries)[:, :, None]
    c, d = np.transpose(second.free_entries)
    return np.asarray(products[a, c, b, d] + products[a, d, b, c]) / 2


def _get_residual_derivatives(response: Response, design: PredictorDesigns) -> Floats:
    """Return the diagonal of each derivative in the residual variance, by parameter and row.

    A binary or ordinal response has a latent residual whose scale the data cannot determine. Other
    non-normal families have none: the shape of their distribution separates it from the effects.
    """
    base = getattr(response.family, "base", response.family)
    if response.has_single_trials or base.is_categorical:
        return np.ones((1, len(response.values)))
    if not (base.is_least_squares or base.has_lognormal_errors):
        return np.empty((0, len(response.values)))
    if "dispersion" not in design.parts:
        return 1 / response.precision[None]
    # Coefficients of 0 are a special point, where a smooth variance function is not identified.
    matrix = design.parts["dispersion"].matrix
    values, vectors = np.linalg.eigh(matrix @ matrix.T / matrix.shape[1])
    independent = values > _RANK_TOLERANCE * values[-1]
    basis = (vectors[:, independent] / np.sqrt(values[independent])).T @ matrix
    return np.asarray(basis * np.exp(np.tanh(basis.mean(axis=0))) / response.precision)


def require_identified_variances(response: Response, design: PredictorDesigns) -> None:
    """Raise `InputError` if different variance parameters give the rows the same distribution."""
    terms, counts = design.random, design.frequencies
    matrices = [term.matrix for term in terms]
    residual = _get_residual_derivatives(response, design)
    boundaries = np.cumsum([0, *(len(term.free_entries) for term in terms), len(residual)])
    spans = list(map(slice, boundaries, boundaries[1:], strict=False))
    gram = np.zeros((boundaries[-1], boundaries[-1]))
    for i, j in combinations_with_replacement(range(len(terms)), 2):
        weighted = matrices[i] * counts
        gram[spans[j], spans[i]] = _get_term_products(terms[i], terms[j], weighted, matrices[j]).T
    weighted = residual * counts
    for term, matrix, span in zip(terms, matrices, spans, strict=False):
        gram[spans[-1], span] = np.transpose(
            [weighted @ (matrix[a] * matrix[b]) for a, b in term.free_entries]
        )
    gram[spans[-1], spans[-1]] = weighted @ residual.T
    norms = np.sqrt(np.maximum(np.diag(gram), 1e-300))
    values, vectors = np.linalg.eigh(gram / norms / norms[:, None], "L")
    confounded = np.linalg.norm(vectors[:, values < _RANK_TOLERANCE], axis=1) > 1e-4
    if confounded.any():
        involved = [
            term for term, span in zip(terms, spans, strict=False) if confounded[span].any()
        ]
        if involved:
            raise InputError(_describe_confounding(involved, confounded[spans[-1]].any(), counts))


def _describe_confounding(terms: list[RandomDesign], residual: bool, counts: Floats) -> str:
    for term in terms:
        if residual and len(term.groups) >= counts.sum():
            return (
                f"Every row is a group of its own in {term.term.text}, so its variance is "
                "confounded with the residual variance. Remove that term."
            )
    names = format_list(term.term.text for term in terms)
    if residual:
        return (
            f"The design cannot identify the variances of {names} together with the residual "
            "variance: each group has too few distinct rows, as with a random slope and two "
            "waves. Remove a random slope or term."
        )
    return (
        f"The design cannot identify the variances and correlations of {names}: different values "
        "give the same likelihood. Remove a term that repeats another's groups, or use || for "
        "effects that never occur in the same group."
    )
