"""Sample models in proportion to their weights, using Metropolis chains."""

from functools import partial

import numpy as np

from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.parallel import create_rng, split_into_blocks
from akaike.search.incremental_qr import sort_by_shared_prefix
from akaike.search.jobs import compute_batch_size
from akaike.search.problem import SubsetProblem
from akaike.search.space import ModelSpace, from_membership, mask_to_terms, to_membership

CHAIN_GROUP_COUNT = 8
_CHAINS_PER_GROUP = 16
# A sweep is one proposal per free term. Chains start at the best models, which are smaller than
# typical models, so the first sweeps are discarded.
_WARM_UP_SWEEPS, _SAMPLING_SWEEPS = 4, 12
_DRAWS_PER_SWEEP = 4


def compute_sampling_cost(space: ModelSpace) -> int:
    """Return the maximum number of models that sampling would score."""
    chain_count = CHAIN_GROUP_COUNT * _CHAINS_PER_GROUP
    return chain_count * (_WARM_UP_SWEEPS + _SAMPLING_SWEEPS) * space.free.bit_count()


def _propose_models(included: Bools, free: Ints, term: int, rng: np.random.Generator) -> Bools:
    """Flip `term` and sometimes a second term, so that correlated terms can be swapped."""
    proposal, chains = included.copy(), np.arange(len(included))
    proposal[:, term] ^= True
    second_term = rng.choice(free, len(included))
    proposal[chains, second_term] ^= (rng.random(len(included)) < 0.3) & (second_term != term)
    return proposal


def _run_chain_group(
    problem: SubsetProblem, space: ModelSpace, initial_models: Ints, weights: Floats, group: int
) -> tuple[Ints, Floats]:
    rng, free = create_rng(problem.scoring.seed, group), np.array(mask_to_terms(space.free))
    score_cache: dict[bytes, float] = {}

    def score_models(included: Bools) -> Floats:
        keys = [row.tobytes() for row in np.packbits(included, axis=1)]
        valid = space.is_valid(included)
        uncached = [i for i, key in enumerate(keys) if valid[i] and key not in score_cache]
        if uncached:
            models = from_membership(included[uncached], space.max_terms)
            models, order = sort_by_shared_prefix(models)
            scores = problem.score(models, problem.scoring.criterion).value
            sorted_keys = (keys[uncached[i]] for i in order)
            score_cache.update(zip(sorted_keys, scores.tolist(), strict=True))
        return np.array([score_cache.get(key, np.nan) for key in keys])

    start_indices = rng.choice(len(initial_models), _CHAINS_PER_GROUP, p=weights / weights.sum())
    included = to_membership(initial_models[start_indices], len(space))
    draw_interval = max(len(free) // _DRAWS_PER_SWEEP, 1)
    current, draws = score_models(included), []
    for step in range((_WARM_UP_SWEEPS + _SAMPLING_SWEEPS) * len(free)):
        proposal = _propose_models(included, free, free[step % len(free)], rng)
        proposed = score_models(proposal)
        accept = proposed - current < 2 * rng.standard_exponential(len(current))
        included[accept], current[accept] = proposal[accept], proposed[accept]
        if step >= _WARM_UP_SWEEPS * len(free) and step % draw_interval == 0:
            draws.append(from_membership(included, space.max_terms))
    models, counts = np.unique(np.concatenate(draws), axis=0, return_counts=True)
    return models, counts.astype(np.float64)


def sample_models(
    problem: SubsetProblem, space: ModelSpace, initial_models: Ints, weights: Floats
) -> list[tuple[Ints, Floats]]:
    """Return the sampled models and their frequencies for each independent group of chains."""
    run_group = partial(_run_chain_group, problem, space, initial_models, weights)
    return problem.scoring.workers.map(run_group, range(CHAIN_GROUP_COUNT), "Sampling models")


def _sample_bridge_proposals(
    space: ModelSpace, drawn: Bools, rng: np.random.Generator
) -> tuple[Bools, Floats]:
    """Return the `drawn` models and as many proposals, with their log proposal probabilities.

    The proposal distribution is fitted to `drawn`. It includes each term in turn, with probability
    equal to the term's frequency among the draws eligible to include it.
    """
    included = np.zeros((2 * len(drawn), len(space)), dtype=bool)
    included[:, mask_to_terms(space.forced)] = True
    log_probabilities = np.zeros(len(included))
    for term in sorted(mask_to_terms(space.free), key=lambda t: space.prerequisites[t].bit_count()):
        eligible = included[:, mask_to_terms(space.prerequisites[term])].all(axis=1)
        eligible &= ~included[:, mask_to_terms(space.conflicts[term])].any(axis=1)
        eligible &= included.sum(axis=1) < space.max_terms
        probability = (drawn[:, term].sum() + 1) / (eligible[: len(drawn)].sum() + 2)
        included[:, term] = eligible & np.r_[drawn[:, term], rng.random(len(drawn)) < probability]
        outcome_probabilities = np.where(included[:, term], probability, 1 - probability)
        log_probabilities += eligible * np.log(outcome_probabilities)
    return included, log_probabilities


def estimate_total_weights(
    problem: SubsetProblem, space: ModelSpace, draws: list[tuple[Ints, Floats]], best_value: float
) -> Floats:
    """Return each group's estimate of Σ exp((best_value - value) / 2) over `space`.

    Uses Meng and Wong's geometric bridge between `draws` and a distribution with a known
    normalising constant.
    """
    drawn_models = np.concatenate([models.repeat(n.astype(np.intp), 0) for models, n in draws])
    drawn = to_membership(drawn_models, len(space))
    rng = create_rng(problem.scoring.seed, CHAIN_GROUP_COUNT)
    included, log_probabilities = _sample_bridge_proposals(space, drawn, rng)
    valid, values = space.is_valid(included), np.full(len(included), np.inf)
    distinct, inverse_indices = np.unique(included[valid], axis=0, return_inverse=True)
    models, order = sort_by_shared_prefix(from_membership(distinct, space.max_terms))
    batch_size = compute_batch_size(problem, problem.estimate_seconds_per_model())
    batch_slices = split_into_blocks(len(models), batch_size)
    scores = problem.scoring.workers.map(
        lambda batch_slice: problem.rescore(models[batch_slice]).value,
        batch_slices,
        "Estimating the total weight",
    )
    distinct_values = np.nan_to_num(np.concatenate(scores), nan=np.inf)[np.argsort(order)]
    values[valid] = distinct_values[inverse_indices.ravel()]
    min_value = values.min()
    log_ratios = (min_value - values) / 4 - log_probabilities / 2
    draw_log_ratios, proposal_log_ratios = log_ratios.reshape(2, len(draws), -1)
    totals = np.exp(proposal_log_ratios).mean(axis=1) / np.exp(-draw_log_ratios).mean(axis=1)
    return np.asarray(totals * np.exp((best_value - min_value) / 2))
