"""A regression of a Dask frame."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd

from akaike.core.designs import PredictorDesigns
from akaike.core.flags import FATAL_FLAGS
from akaike.core.result import FitResult, ModelSpec
from akaike.core.sample import ROWS_REQUIRED_MESSAGE
from akaike.formula.design import Design
from akaike.models.regression.base import RegressionFit
from akaike.models.regression.fit import InMemoryFit
from akaike.models.regression.least_squares import LeastSquaresSolution
from akaike.models.regression.linear import LinearFit
from akaike.partitioned.factorisation import PartitionedFactorisation
from akaike.partitioned.partitions import PartitionFrame
from akaike.prediction.factory import build_predictor
from akaike.prediction.regression import RegressionPredictor
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import UnavailableError, format_list
from akaike.runtime.parallel import SERIAL
lazy from akaike.models.engine.rows_fit import RowsFit
lazy from akaike.partitioned.likelihood import PartitionedSolution
lazy from akaike.partitioned.objective import PartitionedObjective


class PartitionedFit(RegressionFit):
    """A regression that stores no rows, but can make passes over them."""

    def __init__(self, name: str, factorisation: PartitionedFactorisation) -> None:
        response, builder = factorisation.response, factorisation.builder
        super().__init__(name, builder.formula, response, SERIAL)
        self.factorisation, design = factorisation, builder.design
        self.solution = solution = (
            LeastSquaresSolution(response, design.layout, factorisation.root, builder.shift)
            if isinstance(design, Design)
            else PartitionedSolution(PartitionedObjective(factorisation))
        )
        self.flags, self.k, self.error_df = solution.flags, solution.edf, solution.residual_df
        self.loglik, self.dispersion = solution.loglik, solution.dispersion
        # A pickled fit has no Dask frame, so compute the values that need a pass now.
        self._overdispersion = np.nan
        if self.can_estimate_overdispersion:
            self._overdispersion = solution.estimate_overdispersion(self._compute_pearson_statistic)
        if self.is_usable and not builder.is_linear:
            _ = solution.model_based_root, self._result

    def _compute_pearson_statistic(self) -> float:
        return self.factorisation.partitions.map_reduce(
            lambda part: self.with_partition(part).get_pearson_statistic(), math.fsum
        )

    def with_partition(self, part: PartitionFrame) -> InMemoryFit:
        """Return a fit with the same estimates, whose per-row values are those of `part`."""
        response, design = self.factorisation.build_partition(part)
        fit: InMemoryFit
        if isinstance(self.solution, LeastSquaresSolution):
            fit = LinearFit(self.name, response, cast(Design, design), SERIAL, self.solution)
        else:
            solution = self.solution.with_partition(part)
            fit = RowsFit(self.name, response, cast(PredictorDesigns, design), SERIAL, solution)
        fit.has_all_rows = False
        return fit

    def prepare_scores(self) -> None:
        """Run any pass that the per-row scores depend on, as a partition task cannot start one."""
        if "perfect_fit" not in self.flags:
            self.solution.get_score_root()

    @property
    def is_usable(self) -> bool:
        return self.solution.is_usable

    @property
    def design_names(self) -> Sequence[str]:
        return self.solution.design_names

    @property
    def coefficient_parts(self) -> list[str]:
        return self.solution.coefficient_parts

    @property
    def offset_values(self) -> Floats | None:
        return self.factorisation.builder.offset

    @property
    def has_fast_loo(self) -> bool:
        return self.is_least_squares and len(self.sample) * self.k**2 < 3e9

    def get_params(self) -> dict[str, float]:
        return self.solution.get_params()

    def get_coefficients(self) -> pd.DataFrame:
        return self.solution.get_coefficients()

    def get_identified_estimates(self) -> tuple[list[str], Floats, Floats]:
        return self.solution.design_names, *self.solution.compute_estimates(identified_only=True)

    def compute_covariance(self, robust: bool = False) -> pd.DataFrame:
        self.require_usable()
        if robust:
            raise UnavailableError(ROWS_REQUIRED_MESSAGE)
        return self.solution.compute_covariance()

    def estimate_overdispersion(self) -> float:
        return self._overdispersion

    def get_rss(self) -> float:
        if isinstance(self.solution, LeastSquaresSolution) and self.response.transform is None:
            return self.solution.rss
        return super().get_rss()

    @cached_property
    def _result(self) -> FitResult:
        solution = self.solution.for_prediction
        if (root := solution.prediction_root) is None:
            root = solution.model_based_root
        return solution.build_result(root, self.error_df, self.overdispersion_df)

    def get_predictor(self) -> RegressionPredictor:
        self.require_usable()
        if not FATAL_FLAGS.isdisjoint(self._result.flags) and not self.is_least_squares:
            raise UnavailableError(format_list(self._result.flags.values()))
        if self.response.needs_smearing:
            raise UnavailableError(ROWS_REQUIRED_MESSAGE)
        spec = ModelSpec.from_data(self.response, self.factorisation.builder.design, SERIAL)
        return build_predictor(spec, self._result)
