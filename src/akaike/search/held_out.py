"""Score a batch of likelihood models by leave-one-out, cross-validation or the bootstrap."""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from akaike.criteria.bootstrap import draw_resample
from akaike.criteria.catalogue import CV
from akaike.criteria.criterion import Criterion
from akaike.models.engine.expansion import LeaveOneOutExpansion, get_model_batch_size
from akaike.models.engine.refits import LikelihoodMaximum
from akaike.models.engine.rows import RowsObjective
from akaike.numerics.codes import HESSIAN
from akaike.numerics.qr import compute_inverse_root
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import ALL, Bools, Floats, Ints, RowIndexer
from akaike.runtime.parallel import Workers, split_into_blocks
from akaike.search.newton_fits import NewtonFits
lazy from akaike.search.likelihood import LikelihoodProblem

# The folds' problems are cached for the next batch while they hold fewer values than this.
_MAX_CACHED_VALUES = 5_000_000


def _compute_row_losses(
    problem: LikelihoodProblem, etas: list[Value], rows: RowIndexer, criterion: Criterion
) -> Floats:
    """Compute -2 log f or the loss, indexed by model and row."""
    response = problem.response.get_rows()
    with np.errstate(all="ignore"):
        if criterion.is_loss:
            values = response.family.mean(response.precision[rows], *etas)
        else:
            values = response.log_density(etas, rows)
    y = np.broadcast_to(response.values[rows], values.shape).ravel()
    return criterion.compute_losses(y, values.ravel(), problem.scoring.loss).reshape(values.shape)


def build_optimism_estimator(
    problem: LikelihoodProblem, models: Ints, fits: NewtonFits
) -> Callable[[int], Floats]:
    """Return a function that computes each model's A + C for one resample."""
    sample = problem.sample.get_rows()
    original_losses = _compute_row_losses(problem, fits.compute_etas(ALL), ALL, CV)

    def compute_optimism(task: int) -> Floats:
        counts, active_rows = draw_resample(sample, problem.scoring.seed, task), sample.counts > 0
        refits = NewtonFits(problem.build_training_problem(counts), models)
        refit_losses = _compute_row_losses(problem, refits.compute_etas(ALL), ALL, CV)
        gains = (original_losses - refit_losses)[:, active_rows]
        reliable = refits.predicts_normally & (refits.rank == fits.rank)
        return np.where(reliable, gains @ (counts - sample.counts)[active_rows] / 2, np.nan)

    return compute_optimism


def cross_validate(
    problem: LikelihoodProblem, models: Ints, rank: Floats, criterion: Criterion
) -> Floats:
    """Return the cross-validation scores, NaN for models that need individual fits."""
    total, scored_count, sample = np.zeros(len(models)), 0.0, problem.sample.get_rows()
    for fold, split in enumerate(problem.scoring.splits or []):
        if (training_problem := problem.cache.get(f"fold {fold}")) is None:
            training_counts = split.get_training_counts(sample.counts)
            training_problem = problem.build_training_problem(training_counts)
            if (fold + 1) * (len(sample) + len(problem.layout) ** 2) < _MAX_CACHED_VALUES:
                problem.cache[f"fold {fold}"] = training_problem
        fits = NewtonFits(training_problem, models)
        counts = problem.excluded_rows.get_test_counts(criterion, split)
        rows = split.test[counts > 0]
        losses = _compute_row_losses(problem, fits.compute_etas(rows), rows, criterion)
        total += losses @ counts[counts > 0]
        total[~fits.predicts_normally | (fits.rank < rank)] = np.nan
        scored_count += counts.sum()
    return total / scored_count * criterion.get_scale(sample.n)


def score_leave_one_out(
    problem: LikelihoodProblem, fits: NewtonFits, regular: Bools, criterion: Criterion
) -> Floats:
    """Return the leave-one-out scores, NaN for models that need individual fits."""
    counts = problem.excluded_rows.get_scored_counts(criterion, problem.sample.get_rows())
    rows, values = np.flatnonzero(counts), np.full(len(regular), np.nan)
    weights = counts[rows] / counts.sum() * criterion.get_scale(problem.sample.n)
    objective, workers = cast(RowsObjective, problem.objective), problem.scoring.workers
    batches = _iter_held_out_etas(objective, fits.column_mask, fits.coefs, regular, workers)
    for indices, etas in batches:
        losses = _compute_row_losses(problem, list(etas[..., rows]), rows, criterion)
        values[indices] = losses @ weights
    return values


def _iter_held_out_etas(
    objective: RowsObjective, column_mask: Bools, coefs: Floats, regular: Bools, workers: Workers
) -> Iterator[tuple[Ints, Floats]]:
    """Yield (indices, etas) for batches of the `regular` fits.

    The held-out linear predictors are indexed by predictor, model and row.
    """
    ranks = column_mask.sum(axis=1)
    for k in np.unique(ranks[regular]).tolist():
        same_rank = np.flatnonzero(regular & (ranks == k) & (not objective.needs_multistart(k)))
        minimiser = objective.make_minimiser(k)
        for block in split_into_blocks(len(same_rank), get_model_batch_size(objective, k)):
            indices = same_rank[block]
            maxima = []
            for theta, mask in zip(coefs[indices], column_mask[indices], strict=True):
                columns = np.flatnonzero(mask)
                root = np.zeros((len(theta), k))
                hessian = minimiser.evaluate(columns, theta[columns], HESSIAN).hessian
                root[columns] = compute_inverse_root(hessian)
                maxima.append(LikelihoodMaximum(objective, columns, theta, root))
            roots = np.array([maximum.root for maximum in maxima])
            expansion = LeaveOneOutExpansion(objective, coefs[indices], roots, workers)
            etas, leverage, unreliable, starts = expansion.compute_shifts()
            for m in np.flatnonzero(unreliable.any(axis=1) & np.isfinite(roots).all(axis=(1, 2))):
                rows = np.flatnonzero(unreliable[m])
                etas[:, m, rows] = maxima[m].compute_held_out_etas(
                    rows, starts[m], leverage[m], workers
                )
            yield indices, etas
