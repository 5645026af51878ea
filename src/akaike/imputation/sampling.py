"""Vectorised Markov transitions for independent scalars, which are called cells."""

from collections.abc import Callable

import numpy as np

from akaike.runtime.arrays import ALL, Floats, Ints, RowIndexer

#: Maps (values, cell indices) to the log-likelihood of those cells: -inf for an impossible value.
LogLikelihood = Callable[[Floats, RowIndexer], Floats]

_MAX_LAPLACE_ROUNDS, _MAX_SLICE_STEPS = 3, 40
# Acceptance rates above which the proposal is not refined, and no slice step is needed.
_GOOD_ACCEPTANCE, _EXACT_ACCEPTANCE = 0.9, 0.995


def draw_category(log_probabilities: Floats, rng: np.random.Generator) -> Ints:
    """Draw an index along the first axis of the unnormalised `log_probabilities`."""
    cumulative = np.exp(log_probabilities - log_probabilities.max(axis=0)).cumsum(axis=0)
    return np.asarray((cumulative < rng.random(cumulative.shape[1:]) * cumulative[-1]).sum(axis=0))


def _run_slice_step(
    current: Floats, current_loglik: Floats, evaluate: LogLikelihood, rng: np.random.Generator
) -> None:
    """Update `current` in place by elliptical slice sampling (Murray, Adams and MacKay, 2010)."""
    cells, size = np.arange(len(current)), len(current)
    threshold, auxiliary = current_loglik - rng.standard_exponential(size), rng.normal(size=size)
    angle = rng.uniform(0, 2 * np.pi, size)
    lower, upper = angle - 2 * np.pi, angle
    for _ in range(_MAX_SLICE_STEPS):
        proposal = current[cells] * np.cos(angle) + auxiliary[cells] * np.sin(angle)
        accepted = evaluate(proposal, cells) > threshold[cells]
        current[cells[accepted]] = proposal[accepted]
        if not len(cells := cells[~accepted]):
            return
        lower = np.where(angle < 0, angle, lower)[~accepted]
        upper = np.where(angle < 0, upper, angle)[~accepted]
        angle = lower + (upper - lower) * rng.random(len(cells))


def _fit_proposal(evaluate: LogLikelihood, centre: Floats, width: Floats) -> tuple[Floats, Floats]:
    """Return the mean and sd of a normal proposal distribution.

    Its density is proportional to N(0, 1) × exp(q), where q is the quadratic that interpolates
    `evaluate` at `centre` and `centre` ± `width`.
    """
    below, middle, above = (evaluate(centre + side * width, ALL) for side in (-1, 0, 1))
    curvature = np.maximum(2 * middle - below - above, 0) / width**2
    mode = ((above - below) / (2 * width) + curvature * centre) / (1 + curvature)
    is_finite = np.isfinite(mode)
    return np.where(is_finite, mode, 0), 1 / np.sqrt(np.where(is_finite, 1 + curvature, 1))


def update_with_normal_prior(
    values: Floats,
    mean: Floats,
    sd: Floats,
    loglik: LogLikelihood,
    rng: np.random.Generator,
    is_normal: bool = False,
) -> Floats:
    """Apply one transition to `values` that preserves N(`mean`, `sd`²) × exp(`loglik`).

    Metropolis-Hastings proposals come from a quadratic interpolation of `loglik`, so they adapt to
    a concentrated likelihood. Unless nearly all are accepted, a slice step follows. If `is_normal`,
    the likelihood is normal and the proposal equals the target distribution.
    """

    def evaluate(standardised: Floats, cells: RowIndexer = ALL) -> Floats:
        return loglik(mean[cells] + sd[cells] * standardised, cells)

    size = len(values)
    centre, width, acceptance = np.zeros(size), np.ones(size), 0.0
    if is_normal:
        centre, width = _fit_proposal(evaluate, centre, width)
        return mean + sd * (centre + width * rng.normal(size=size))
    current = (values - mean) / sd
    start, current_loglik = current.copy(), loglik(values, ALL)
    for _ in range(_MAX_LAPLACE_ROUNDS):
        centre, width = _fit_proposal(evaluate, centre, width)
        noise = rng.normal(size=size)
        proposal_loglik = evaluate(proposal := centre + width * noise)
        squares = current**2 - proposal**2 + noise**2 - ((current - centre) / width) ** 2
        accepted = proposal_loglik - current_loglik + squares / 2 > -rng.standard_exponential(size)
        current = np.where(accepted, proposal, current)
        current_loglik = np.where(accepted, proposal_loglik, current_loglik)
        if (acceptance := accepted.mean()) > _GOOD_ACCEPTANCE:
            break
    if acceptance < _EXACT_ACCEPTANCE:
        _run_slice_step(current, current_loglik, evaluate, rng)
    return np.where(current == start, values, mean + sd * current)


def update_with_prior_proposals(
    values: Floats, proposals: Floats, loglik: LogLikelihood, rng: np.random.Generator
) -> Floats:
    """Apply a Metropolis-Hastings step for each row of `proposals`, drawn from the prior."""
    current_loglik = loglik(values, ALL)
    for proposal in proposals:
        proposal_loglik = loglik(proposal, ALL)
        accepted = proposal_loglik - current_loglik > -rng.standard_exponential(len(values))
        values = np.where(accepted, proposal, values)
        current_loglik = np.where(accepted, proposal_loglik, current_loglik)
    return values


def sum_by_group(values: Floats, codes: Ints, group_count: int) -> Floats:
    """Sum `values` (chains × rows) by the rows' `codes` into chains × `group_count`."""
    indices = (codes + group_count * np.arange(len(values))[:, None]).ravel()
    sums = np.bincount(indices, values.ravel(), len(values) * group_count)
    return np.asarray(sums, dtype=np.float64).reshape(len(values), group_count)


def wrap_for_subsets(evaluate_all: Callable[[Floats], Floats], values: Floats) -> LogLikelihood:
    """Adapt `evaluate_all` to a subset of cells, with the others fixed at `values`."""

    def evaluate(subset_values: Floats, cells: RowIndexer) -> Floats:
        merged = values.flatten()
        merged[cells] = subset_values
        return evaluate_all(merged.reshape(values.shape)).ravel()[cells]

    return evaluate
