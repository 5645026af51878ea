"""The estimates of a Cox model, whose partial likelihood may have no finite maximum."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from akaike.core.baseline import BaselineHazard
from akaike.core.designs import get_stratum_codes
from akaike.models.cox.monotone import find_limit_objective
from akaike.models.cox.objective import CoxObjective, PartialLikelihoodTerms
from akaike.models.engine.solution import NewtonSolution
from akaike.numerics import codes
from akaike.numerics.minimiser import MinimisationResult
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import UnavailableError


class CoxSolution(NewtonSolution[CoxObjective]):
    """The maximum of a partial likelihood, or of its limit if the covariates order the events."""

    #: The objective at finite coefficients, if `objective` is only its limit.
    _finite_objective: CoxObjective | None = None

    def _solve(self, start: Floats | None) -> MinimisationResult:
        minimum = super()._solve(start)
        if minimum.status == codes.FAILED and (limit := find_limit_objective(self.objective)):
            self._finite_objective = self.objective
            self.objective = limit
            return limit.solve(self.retained_columns)
        return minimum

    def _record_solution(self, minimum: MinimisationResult) -> None:
        design, objective = self.objective.design, self._original_objective
        if self.non_estimable.centre is not None and design.strata is not None:
            # The baseline of each stratum absorbs a separate constant. Prefer an event row.
            rows = np.flatnonzero(objective.counts)
            references = np.zeros(len(design.strata), np.intp)
            rows = rows[np.argsort(objective.event[rows], kind="stable")]
            references[get_stratum_codes(design)[rows]] = rows
            self.non_estimable = replace(
                self.non_estimable, stratum_centres=design.matrix[1:, references]
            )
        super()._record_solution(minimum)

    @property
    def _full_objective(self) -> CoxObjective:
        return self._finite_objective or self.objective

    @property
    def is_monotone(self) -> bool:
        return self._finite_objective is not None

    def _with_coefficients(self, coef: Floats, root: Floats | None) -> Self:
        other = super()._with_coefficients(coef, root)
        other._finite_objective = None
        return other

    @cached_property
    def _terms(self) -> PartialLikelihoodTerms:
        return self.objective.compute_terms(self.theta)

    def get_terms(self) -> PartialLikelihoodTerms:
        if self.is_monotone:
            raise UnavailableError(
                "its covariates put the events in order, so its risks are infinite"
            )
        return self._terms

    def compute_baseline(self, root: Floats) -> BaselineHazard:
        """Compute the baseline hazard, with its slopes in the errors of the covariance `root`."""
        terms = self.get_terms()
        if self._to_design_matrix is not None:
            root = np.linalg.solve(self._to_design_matrix, root)
        return self.objective.compute_baseline(terms, root)

    def compute_loss(self, counts: Floats) -> float:
        """Compute the negative partial log-likelihood of the rows with frequencies `counts`."""
        size = len(self.theta)
        minimiser = self.objective.make_minimiser(size, counts=counts / self.sample.count_unit)
        return minimiser.evaluate(np.arange(size), self.theta, codes.GRADIENT).loss
