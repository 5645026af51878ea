"""The maximum that a search found for each model, where a refit could reach another one."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from akaike.core.nesting import FittedPoint
from akaike.numerics import codes
from akaike.numerics.minimiser import LossDerivatives
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.search.kernels.fits import LOSS, PEARSON, STATUS, TOLERANCE
from akaike.search.space import unpack_models
lazy from akaike.search.likelihood import LikelihoodProblem

#: The maximum number of models whose batch fits are recorded. Each takes about 400 bytes.
MAX_RECORDED_MODELS = 2**18

ModelKey = tuple[int, ...]


class BatchMaximum(NamedTuple):
    status: int
    loss: float
    #: The full model's parameter vector, with 0 for the parameters that the model omits.
    theta: Floats


def get_model_key(terms: Sequence[int]) -> ModelKey:
    return tuple(sorted(terms))


def store_covariance(
    row: int, information: LossDerivatives, targets: Floats, outputs: Sequence[Floats]
) -> None:
    """Fill one `row` of the `outputs` of `fit_models`, if `information` is positive definite."""
    results, _, variances, covariances = outputs
    with suppress(np.linalg.LinAlgError):
        root, rank = np.linalg.inv(np.linalg.cholesky(information.hessian)), len(targets)
        variances[row] = np.sum((root @ targets) ** 2, axis=0)
        results[row, PEARSON] = information.loss
        covariances[row : row + 1, :rank, :rank] = root.T @ root


class RecordedMaxima:
    def __init__(self) -> None:
        #: The first batch fit of each model, if the problem `records_maxima`.
        self.batch_fits: dict[ModelKey, BatchMaximum] = {}
        #: The restart point of each model whose likelihood was below that of a nested model.
        self.restart_points: dict[ModelKey, FittedPoint] = {}

    def has_restart_point(self, models: Ints) -> Bools:
        if not self.restart_points:
            return np.zeros(len(models), dtype=bool)
        keys = map(get_model_key, unpack_models(models))
        return np.array([key in self.restart_points for key in keys], dtype=bool)

    def mark_failed(self, models: Ints) -> None:
        """Mark the batch fits of `models` as unreliable, so that each is fitted individually."""
        for key in self.batch_fits.keys() & map(get_model_key, unpack_models(models)):
            self.batch_fits[key] = self.batch_fits[key]._replace(status=codes.FAILED)

    def fit_batch(
        self,
        problem: LikelihoodProblem,
        models: Ints,
        column_mask: Bools,
        tolerance: float,
        targets: Floats,
        *outputs: Floats,
    ) -> None:
        """Fit as `problem.fit_batch` does, but maximise each model at most once."""
        keys = list(map(get_model_key, unpack_models(models)))
        is_new = np.array([key not in self.batch_fits for key in keys], dtype=bool)
        if is_new.any():
            new_outputs = [output[is_new] if len(output) else output for output in outputs]
            problem.fit_batch(column_mask[is_new], tolerance, targets, *new_outputs)
            for output, values in zip(outputs, new_outputs, strict=True):
                output[is_new[: len(output)]] = values
        results, coefs, _, covariances = outputs
        for row in np.flatnonzero(is_new)[: max(MAX_RECORDED_MODELS - len(self.batch_fits), 0)]:
            status, loss = int(results[row, STATUS]), float(results[row, LOSS])
            self.batch_fits.setdefault(keys[row], BatchMaximum(status, loss, coefs[row].copy()))
        if is_new.all():
            return
        minimiser = problem.objective.make_minimiser(covariances.shape[-1])
        minimiser.solver = minimiser.solver._replace(starts=minimiser.solver.starts[:0])
        for row in np.flatnonzero(~is_new).tolist():
            status, loss, coefs[row] = self.batch_fits[keys[row]]
            results[row, STATUS], results[row, LOSS] = status, loss
            if tolerance >= TOLERANCE or status >= codes.PERFECT_FIT:
                continue
            columns = np.flatnonzero(column_mask[row])
            if status == codes.CONVERGED:
                refined = minimiser.minimise(columns, coefs[row, columns])
                if refined.status == codes.CONVERGED:
                    coefs[row, columns] = refined.coef
            if targets.shape[1] or len(covariances):
                information = minimiser.evaluate(columns, coefs[row, columns], codes.INFORMATION)
                store_covariance(row, information, targets[columns], outputs)
