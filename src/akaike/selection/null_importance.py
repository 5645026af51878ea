"""The importance that a term would have if it and its superterms had no effect.

A model's weight is approximated by a product of odds, one for each of its terms. A null term has
log odds (χ² − P) / 2, where P is its penalty; the other terms keep their estimated log odds.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtri

from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.search.capped_space import get_term_limits
from akaike.search.space import ModelSpace, mask_to_terms

#: A space is enumerated if models times terms is at most this, and sampled otherwise.
MAX_ENUMERATED_CELLS = 40_000
_DRAW_COUNT = 1024
_MAX_CHAINS, _MIN_CHAINS, _MAX_CHAIN_CELLS = 512, 16, 1_500_000
_WARM_UP_SWEEPS, _SAMPLING_SWEEPS = 12, 20
# With more free terms than this, structurally equivalent terms share their chains.
_MAX_DISTINCT_TERMS = 60


class TermOdds(NamedTuple):
    widths: Floats
    penalties: Floats
    #: Estimated from the data.
    log_odds: Floats
    #: For each term, the terms that contain it.
    superterms: Sequence[Sequence[int]]

    def draw_null_log_odds(self, term: int, draw_count: int) -> tuple[list[int], Floats]:
        """Return `term` with its superterms, and a fixed Latin hypercube of their log odds."""
        group = [term, *self.superterms[term]]
        widths, width_indices = np.unique(np.maximum(self.widths[group], 1), return_inverse=True)
        quantiles = chdtri(widths[:, None], (np.arange(draw_count) + 0.5) / draw_count)
        chi_squares = np.random.default_rng(0).permuted(quantiles[width_indices], axis=1)
        chi_squares *= self.widths[group, None] > 0
        return group, (chi_squares - self.penalties[group, None]) / 2


def integrate_null_importance(column_count: float, extra_penalty: float) -> float:
    """Compute E[1 / (1 + exp((P - χ²) / 2))] by Gauss-Legendre quadrature.

    The integral is on the χ scale, where the integrand is smooth.
    """
    if np.isnan(extra_penalty):
        return np.nan
    if column_count < 1:  # An aliased term does not increase the likelihood.
        return float(_expit(np.array(-extra_penalty / 2)))
    if np.isinf(extra_penalty):
        return float(extra_penalty < 0)
    nodes, weights = _get_quadrature_rule()
    max_chi = np.sqrt(np.clip(extra_penalty, column_count, 20 * column_count + 2000)) + 10
    chi = (nodes + 1) / 2 * max_chi
    log_density = (column_count - 1) * np.log(chi) - chi**2 / 2
    weights = weights * np.exp(log_density - log_density.max())
    return float(np.average(_expit((chi**2 - extra_penalty) / 2), weights=weights))


@cache
def _get_quadrature_rule() -> tuple[Floats, Floats]:
    return np.polynomial.legendre.leggauss(200)


def _expit(log_odds: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds)))


def compute_unconstrained(widths: Floats, penalties: Floats) -> Floats:
    """Compute null importances for terms that any model may include or omit."""
    integrate = cache(integrate_null_importance)
    return np.array(list(map(integrate, widths.tolist(), penalties.tolist(), strict=False)))


def fit_log_odds(term_mask: Bools, values: Floats, prior_log_odds: Floats) -> Floats:
    """Fit the log odds nearest to `prior_log_odds` that reproduce the models' `values`.

    The best models have the most weight in the least-squares fit.
    """
    design, deltas = np.c_[np.ones(len(term_mask)), term_mask], values - values.min()
    row_weights = 1 / (1 + deltas)
    residuals = -deltas / 2 - term_mask @ prior_log_odds
    corrections = np.linalg.lstsq(design * row_weights[:, None], residuals * row_weights)[0]
    return np.asarray(prior_log_odds + corrections[1:])


def compute_by_enumeration(term_mask: Bools, terms: TermOdds) -> Floats:
    """Compute null importances by summing over all models, the rows of `term_mask`."""
    return np.array(
        [_enumerate_for_term(term_mask, terms, term) for term in range(term_mask.shape[1])]
    )


def _enumerate_for_term(term_mask: Bools, terms: TermOdds, term: int) -> float:
    has_term, group = term_mask[:, term], [term, *terms.superterms[term]]
    if has_term.all() or not has_term.any():
        return float(has_term.any())
    other_log_weights = np.delete(term_mask, group, axis=1) @ np.delete(terms.log_odds, group)
    if len(group) == 1:
        log_weight_with = np.logaddexp.reduce(other_log_weights[has_term])
        log_weight_without = np.logaddexp.reduce(other_log_weights[~has_term])
        log_prior_odds = log_weight_with - log_weight_without
        return integrate_null_importance(
            terms.widths[term], terms.penalties[term] - 2 * log_prior_odds
        )
    patterns, pattern_indices = np.unique(term_mask[:, group], axis=0, return_inverse=True)
    log_weights = np.full(len(patterns), -np.inf)
    np.logaddexp.at(log_weights, pattern_indices.ravel(), other_log_weights)
    log_weights = log_weights[:, None] + patterns @ terms.draw_null_log_odds(term, _DRAW_COUNT)[1]
    weights = np.exp(log_weights - log_weights.max(axis=0))
    return float(np.mean(patterns[:, 0] @ weights / weights.sum(axis=0)))


def _group_equivalent_terms(
    space: ModelSpace, best_mask: Bools, terms: TermOdds
) -> tuple[Ints, Ints]:
    """Return representative free terms, and each free term's index among them."""
    free_terms = np.array(mask_to_terms(space.free))
    if len(free_terms) <= _MAX_DISTINCT_TERMS:
        return free_terms, np.arange(len(free_terms))

    def get_signature(term: int) -> list[float]:
        linked = [
            mask_to_terms(bits[term])
            for bits in (space.prerequisites, space.dependants, space.conflicts)
        ]
        included_counts = [int(best_mask[indices].sum()) for indices in linked]
        return [terms.widths[term], best_mask[term], *map(len, linked), *included_counts]

    _, first_indices, group_indices = np.unique(
        [get_signature(term) for term in free_terms.tolist()],
        axis=0,
        return_index=True,
        return_inverse=True,
    )
    return free_terms[first_indices], group_indices.ravel()


def compute_by_sampling(space: ModelSpace, best_mask: Bools, terms: TermOdds) -> Floats:
    """Estimate null importances by Gibbs sampling, starting from the model `best_mask`.

    There is one chain for each draw of each term's log odds.
    """
    targets, group_indices = _group_equivalent_terms(space, best_mask, terms)
    chain_count = int(
        np.clip(_MAX_CHAIN_CELLS / (len(targets) * len(space)), _MIN_CHAINS, _MAX_CHAINS)
    )
    included = np.tile(best_mask[:, None, None], (1, len(targets), chain_count))
    probabilities = np.tile(
        _expit(terms.log_odds).astype(np.float32)[:, None, None], included.shape[1:]
    )
    for row, term in enumerate(targets.tolist()):
        group, log_odds = terms.draw_null_log_odds(term, chain_count)
        probabilities[group, row] = _expit(log_odds)
        included[[t for t in group if space.free >> t & 1], row] = False
    counted_mask, min_terms, max_terms = get_term_limits(space)
    rng = np.random.default_rng(0)
    term_counts = included[mask_to_terms(counted_mask)].sum(axis=0, dtype=np.int16)
    # If all models have the same size, a chain moves between them through smaller models.
    size_floor = min(min_terms, max_terms - 1)
    dependencies = {
        t: (
            mask_to_terms(space.prerequisites[t]),
            mask_to_terms(space.dependants[t] | space.conflicts[t]),
        )
        for t in mask_to_terms(space.free)
    }
    inclusion_counts, sample_counts = np.zeros((2, len(targets)))
    for sweep in range(_WARM_UP_SWEEPS + _SAMPLING_SWEEPS):
        for term in rng.permutation(list(dependencies)).tolist():
            prerequisites, blockers = dependencies[term]
            is_counted = bool(counted_mask >> term & 1)
            movable = included[prerequisites].all(axis=0) & ~included[blockers].any(axis=0)
            proposed = rng.random(term_counts.shape, np.float32) < probabilities[term]
            if is_counted:
                term_counts -= included[term]
                proposed = (proposed | (term_counts < size_floor)) & (term_counts < max_terms)
            included[term] ^= movable & (included[term] ^ proposed)
            if is_counted:
                term_counts += included[term]
        if sweep >= _WARM_UP_SWEEPS:
            valid = term_counts >= min_terms
            inclusion_counts += (included[targets, np.arange(len(targets))] & valid).sum(axis=1)
            sample_counts += valid.sum(axis=1)
    importances = np.zeros(len(space))
    importances[mask_to_terms(space.forced)] = 1.0
    inclusion_rates = inclusion_counts / np.where(sample_counts > 0, sample_counts, np.nan)
    importances[list(dependencies)] = inclusion_rates[group_indices]
    return importances
