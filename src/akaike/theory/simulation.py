"""Simulation of the log-likelihood's optimism, and of its TIC and LOO estimates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from akaike.numerics.maximiser import MaximiserStatus
from akaike.runtime.arrays import Floats
from akaike.runtime.parallel import Workers, create_rng, split_into_blocks
from akaike.theory.constrained_family import ConstrainedFamily
from akaike.theory.expected_loglik import ExpectedLoglik
from akaike.theory.kl_projection import KLProjection
from akaike.theory.penalties import compute_held_out_loglik, compute_tic_penalty
from akaike.univariate.cells import Cells
from akaike.univariate.likelihood import compute_log_likelihood

_VALUES_PER_BATCH = 40_000
_CURVE_POINTS = 81
_CONVERGED_STATUSES = (MaximiserStatus.CONVERGED, MaximiserStatus.NON_SMOOTH)


class OptimismReplicates(NamedTuple):
    """One value per replicate, NaN where the fit failed or the quantity is undefined."""

    A: Floats
    B: Floats
    C: Floats
    tic: Floats
    loo: Floats


class LoglikCurves(NamedTuple):
    """One sample's ℓ and n η on the line from θ* (position 0) to its estimate (position 1)."""

    position: Floats
    in_sample: Floats
    expected: Floats


@dataclass(frozen=True)
class OptimismSimulation:
    projection: KLProjection
    n: int
    reps: int
    seed: int
    eta: ExpectedLoglik

    @property
    def model(self) -> ConstrainedFamily:
        return self.projection.model

    def run(self, workers: Workers) -> OptimismReplicates:
        tasks = list(enumerate(split_into_blocks(self.reps, _VALUES_PER_BATCH // self.n)))
        batches = workers.map(self._simulate_batch, tasks, "Simulating")
        return OptimismReplicates(*np.concatenate(batches, axis=1))

    def _draw_samples(self, task_index: int, sample_count: int) -> Cells:
        rng = create_rng(self.seed, task_index)
        x = self.projection.truth.draw_samples((sample_count, self.n), rng)
        return Cells(np.sort(x, axis=1), np.ones((1, self.n)))

    def _simulate_batch(self, task: tuple[int, slice]) -> Floats:
        task_index, block = task
        samples = self._draw_samples(task_index, block.stop - block.start)
        results = np.full((len(OptimismReplicates._fields), len(samples.lower)), np.nan)
        with np.errstate(all="ignore"):
            theta, loglik, status = self.model.fit_samples(samples.lower, self.projection.theta)
            converged = np.flatnonzero(np.isin(status, _CONVERGED_STATUSES))
            if not len(converged):
                return results
            cells = Cells(samples.lower[converged], samples.weights)
            theta, loglik = theta[converged], loglik[converged]
            theta_star = np.broadcast_to(self.projection.theta, theta.shape)
            loglik_star = compute_log_likelihood(self.model.family, (cells,), theta_star)
            expected_star = self.n * self.eta(theta_star[:1])
            results[:3, converged] = (
                loglik - loglik_star,
                loglik_star - expected_star,
                expected_star - self.n * self.eta(theta),
            )
            results[3, converged] = compute_tic_penalty(self.model, cells.lower, theta)
            replicate_indices = block.start + converged
            held_out = compute_held_out_loglik(self.model, cells.lower, theta, replicate_indices)
            results[4, converged] = loglik - held_out
        return results

    def compute_curves(self) -> LoglikCurves | None:
        """Compute the curves of a sample whose three components are all of typical size."""
        family, theta_star = self.model.family, self.projection.theta
        cells = self._draw_samples(0, 60)
        with np.errstate(all="ignore"):
            theta, loglik, status = self.model.fit(cells, theta_star)
            loglik_star = compute_log_likelihood(
                family, (cells,), np.broadcast_to(theta_star, theta.shape)
            )
            expected_star = self.n * self.eta(theta_star[None])
            expected = self.n * self.eta(theta)
            components = np.array(
                [loglik - loglik_star, loglik_star - expected_star, expected_star - expected]
            )
            is_converged = np.isin(status, _CONVERGED_STATUSES)
            usable = np.flatnonzero(is_converged & np.isfinite(components).all(axis=0))
            if not len(usable):
                return None
            typical = components[0, usable].mean()
            i = usable[np.abs(components[:, usable] - typical).sum(axis=0).argmin()]
            position = np.union1d(np.linspace(-0.8, 1.8, _CURVE_POINTS), [0.0, 1.0])
            line = theta_star + position[:, None] * (theta[i] - theta_star)
            in_bounds = ((line >= self.model.space.lower) & (line <= self.model.space.upper)).all(1)
            line = line[in_bounds]
            sample = cells.select_samples(slice(i, i + 1))
            return LoglikCurves(
                position[in_bounds],
                compute_log_likelihood(family, (sample,), line),
                self.n * self.eta(line),
            )
