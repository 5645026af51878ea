"""A batch of Cox models, each with its own baseline hazard."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from akaike.core.designs import ModelDesign, PredictorDesigns, get_stratum_codes
from akaike.core.held_out import MAX_LOG_HAZARD
from akaike.core.linear_predictors import LinearPredictor
from akaike.core.predictor import PredictionTarget
from akaike.core.response import ResponseSummary
from akaike.core.result import FitResult
from akaike.formula.reference_grid import ReferenceGrid
from akaike.models.cox.objective import CoxObjective, PartialLikelihoodTerms
from akaike.models.regression.batch import BatchEffects, RegressionBatch
from akaike.numerics.codes import HESSIAN
from akaike.numerics.tracing import Value

# Each stratum's baseline is a column of the design.
_MAX_STRATA = 50


@dataclass(eq=False)
class CoxBatch(RegressionBatch):
    design: PredictorDesigns
    objective: CoxObjective

    @classmethod
    def supports_effects(
        cls, response: ResponseSummary, design: ModelDesign, target: PredictionTarget | None
    ) -> bool:
        assert isinstance(design, PredictorDesigns)
        return target is not None and len(design.strata or ()) <= _MAX_STRATA

    def _iter_terms(self) -> Iterator[PartialLikelihoodTerms]:
        """Yield each model's terms, with the means of its columns. Each overwrites the previous."""
        minimiser = self.objective.make_minimiser(self.parameter_indices.shape[1])
        terms = self.objective.compute_terms(
            np.zeros(len(self.parameter_indices[0])),
            columns=self.parameter_indices[0],
            minimiser=minimiser,
        )
        for theta, indices in zip(self.coefs, self.parameter_indices, strict=True):
            minimiser.evaluate(indices, theta[indices], HESSIAN)
            yield terms

    def compute_effects(self, grid: ReferenceGrid, target: PredictionTarget | None) -> BatchEffects:
        """Return the effects, with each stratum's log cumulative hazard as an extra parameter."""
        assert target is not None
        objective = self.objective
        model_count, k = self.parameter_indices.shape
        width = self.coefs.shape[1]
        strata, times = objective.event_strata_and_times
        stratum_count = len(self.design.strata or [()])
        time_mask = (strata[:, None] == np.arange(stratum_count)) & (times <= target.at)[:, None]
        sums = np.empty((model_count, k + 2, stratum_count))
        term_mask = None
        for out, terms in zip(sums, self._iter_terms(), strict=True):
            term_mask = time_mask[terms.time_index] * 1.0 if term_mask is None else term_mask
            steps = term_mask / terms.denominator[:, None]
            out[0] = steps.sum(axis=0)
            out[1] = (steps**2).sum(axis=0)
            out[2:] = terms.means @ steps
        hazard = np.maximum(sums[:, :1], np.exp(-MAX_LOG_HAZARD))
        jacobians = np.concatenate(
            [np.tile(np.eye(k), (model_count, 1, 1)), -sums[:, 2:] / hazard], axis=2
        )
        covariances = jacobians.mT @ self.covariances @ jacobians
        covariances[:, k:, k:] += np.eye(stratum_count) * sums[:, 1:2] / hazard**2
        augmented = replace(
            self,
            coefs=np.c_[self.coefs, np.log(hazard[:, 0]) - objective.offset_mean],
            parameter_indices=np.c_[
                self.parameter_indices, np.tile(width + np.arange(stratum_count), (model_count, 1))
            ],
            covariances=covariances,
        )
        return RegressionBatch.compute_effects(augmented, grid, target)

    def build_predictors(self, design: ModelDesign) -> list[LinearPredictor]:
        assert isinstance(design, PredictorDesigns)
        columns = np.arange(self.coefs.shape[1])
        baselines = (
            get_stratum_codes(design) == np.arange(len(columns) - len(design.layout))[:, None]
        )
        return [LinearPredictor(columns, np.vstack([design.matrix[1:], baselines]), design.offset)]

    def trace_values(self, target: PredictionTarget | None, *etas: Value) -> list[Value]:
        return [np.exp(-np.exp(etas[0]))]

    def build_result(self) -> FitResult:
        pairs = zip(self._iter_terms(), self.covariance_roots, strict=True)
        baselines = [self.objective.compute_baseline(terms, root) for terms, root in pairs]
        return replace(super().build_result(), baselines=baselines)
