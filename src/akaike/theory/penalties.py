"""TIC and leave-one-out penalties of simulated samples, each a sorted row of `x`."""

import numpy as np

from akaike.numerics.finite_differences import Jet
from akaike.numerics.maximiser import MaximiserStatus
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.parallel import SERIAL, split_into_blocks
from akaike.theory.constrained_family import ConstrainedFamily
from akaike.univariate.cells import Cells
from akaike.univariate.leave_one_out import (
    compute_held_out_logliks,
    compute_leave_one_out_estimates,
)
from akaike.univariate.likelihood import broadcast_coordinates, to_batch_derivatives
from akaike.univariate.weighted_statistics import weighted_sum

# Without a closed form, leave-one-out costs up to n fits, so it is computed only for the first
# replicates.
_REFIT_VALUE_BUDGET = 4_000_000
_MIN_REFITTED_REPLICATES = 50
_MAX_FULL_REFIT_SIZE = 200
_VALUES_PER_BLOCK = 400_000


def compute_tic_penalty(model: ConstrainedFamily, x: Floats, theta: Floats) -> Floats:
    """Compute tr(K̂ Ĵ⁻¹) for each sample, or NaN where it is undefined."""
    if not model.family.is_smooth:
        return np.full(len(theta), np.nan)
    value, score, hessian = model.family.compute_jet(x, broadcast_coordinates(theta))
    sums = [np.einsum("bn->b", entry) for entry in hessian]
    summed_jet = Jet(value[:, 0], [component[:, 0] for component in score], sums)
    J = -model.restrict_to_free(to_batch_derivatives(summed_jet).hessian)
    K = model.restrict_to_free(np.transpose([[weighted_sum(a, b) for a in score] for b in score]))
    regular = ~model.is_on_boundary(theta) & (np.linalg.det(J) > 0)
    J[~regular] = np.eye(model.k)
    return np.where(regular, np.einsum("bii->b", np.linalg.solve(J, K)), np.nan)


def compute_held_out_loglik(
    model: ConstrainedFamily, x: Floats, theta: Floats, replicate_indices: Ints
) -> Floats:
    """Compute each sample's leave-one-out log-likelihood, or NaN where it is skipped."""
    family, n = model.family, x.shape[1]
    loo_estimates = None if model.fixed else family.solve_leave_one_out(x, np.ones((1, n)))
    if loo_estimates is not None:
        return np.asarray(family.log_density(x, loo_estimates).sum(axis=1))
    totals = np.full(len(theta), np.nan)
    max_replicates = max(_REFIT_VALUE_BUDGET // max(n, 40) ** 2, _MIN_REFITTED_REPLICATES)
    indices = np.flatnonzero(replicate_indices < max_replicates)
    if n < 2:
        return totals
    if n <= _MAX_FULL_REFIT_SIZE or model.fixed:
        for block in split_into_blocks(len(indices), _VALUES_PER_BLOCK // n**2):
            samples = indices[block]
            totals[samples] = _compute_loo_by_refitting(model, x[samples], theta[samples])
        return totals
    for i in indices:
        cells = Cells(x[i : i + 1], np.ones((1, n))).to_frequencies()
        (estimates,) = compute_leave_one_out_estimates(family, (cells,), theta[i], SERIAL)
        held_out_logliks = compute_held_out_logliks(family, cells, estimates)
        totals[i] = weighted_sum(held_out_logliks, cells.weights[0])
    return totals


def _compute_loo_by_refitting(model: ConstrainedFamily, x: Floats, theta: Floats) -> Floats:
    totals, n = np.zeros(len(x)), x.shape[1]
    for block in split_into_blocks(n, _VALUES_PER_BLOCK // x.size):
        dropped, retained = np.arange(n)[block], np.arange(n - 1)
        training = x[:, retained + (retained >= dropped[:, None])].reshape(-1, n - 1)
        refits = model.fit_samples(training, np.repeat(theta, len(dropped), axis=0))
        held_out = x[:, block].reshape(-1, 1)
        values = model.family.log_density(held_out, broadcast_coordinates(refits.theta))
        values[refits.status == MaximiserStatus.FAILED] = np.nan
        totals += values.reshape(len(x), -1).sum(axis=1)
    return totals
