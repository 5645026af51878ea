"""Prediction from an absorbed fit, in which the factor has no columns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from akaike.core.predictive import PredictiveDistribution
from akaike.core.predictor import Prediction, PredictionTarget, Predictor, cap_inflated_df
from akaike.core.response_spec import is_least_squares
from akaike.core.result import ModelSpec
from akaike.data.rows import find_missing_masks
from akaike.data.table import Table
from akaike.formula.evaluate import Evaluator
from akaike.formula.reference_grid import GridBlock, ReferenceGrid
from akaike.models.absorbed.objective import AbsorbedObjective
from akaike.numerics.qr import compute_inverse_root
from akaike.prediction.new_values import build_student_predictive
from akaike.prediction.wald import build_wald_prediction, compute_critical_value, split_value_and_se
from akaike.runtime.arrays import Floats, Ints


class AbsorbedRows(NamedTuple):
    """The design of the other terms, without the intercept. `offset` is NaN in incomplete rows."""

    matrix: Floats
    offset: Floats | float
    #: The level index of each row; -1 represents no level.
    levels: Ints


class AbsorbedEta:
    """A linear predictor whose slopes and centred level effects have independent errors."""

    def __init__(
        self,
        objective: AbsorbedObjective,
        theta: Floats,
        effects: Floats,
        weights: Floats,
        scale: float,
        level_weights: Floats | float = 0.0,
    ) -> None:
        """Build the predictor from expected curvatures `weights` and variance multiplier `scale`.

        An entry of `effects` is NaN for a level without rows, and infinite if it diverges.
        `level_weights` are added to `weights` as if each row were at the mean of its level.
        """
        factor = objective.factor
        columns = objective.uncentred.matrix[1:]
        self._factor = factor
        self._layout = objective.layout.layouts[""]
        within = objective.matrix[1:]
        weights = weights + level_weights
        self._coef = theta[objective.layout.columns[0][1:]]
        centres = factor.average_by_level(columns, weights)
        centred = columns - centres[:, factor.codes]
        shifts = self._coef @ factor.average_by_level(columns, objective.counts)
        information = centred * weights @ centred.T
        if np.ndim(level_weights):
            information -= within * level_weights @ within.T
        self._root = compute_inverse_root(information) * np.sqrt(scale)
        self._effects = np.append(effects - shifts, 0)
        self._centres = np.pad(centres, ((0, 0), (0, 1)))
        #: The variance of each level's predictor at its centre.
        self.variances = np.append(scale / np.maximum(factor.sum_by_level(weights), 1e-300), 0)

    def build_rows(self, table: Table) -> AbsorbedRows:
        matrix, offset = self._layout.transform_table(table)
        factor = self._factor
        levels = np.full(len(table), -1)
        names = list(factor.node.iter_columns())
        for missing_mask in find_missing_masks(table, names, names).values():
            offset[missing_mask] = np.nan
        if len(rows := np.flatnonzero(~np.isnan(offset))):
            evaluator = Evaluator(table, rows, None, {factor.node: factor.labels.levels})
            levels[rows] = evaluator.evaluate_factor(factor.node).codes
        return AbsorbedRows(matrix[1:], offset, levels)

    def evaluate(self, rows: AbsorbedRows) -> tuple[Floats, Floats]:
        """Return the predictor in `rows` and its loadings on the errors of the slopes."""
        value = self._coef @ rows.matrix + rows.offset + self._effects[rows.levels]
        return value, self._root.T @ (rows.matrix - self._centres[:, rows.levels])

    @np.errstate(all="ignore")
    def evaluate_with_se(
        self, rows: AbsorbedRows, reference_levels: Ints | None = None
    ) -> tuple[Floats, Floats]:
        """Return the predictor minus the effects of `reference_levels`, and its standard error."""
        reference = np.full(len(rows.levels), -1) if reference_levels is None else reference_levels
        value, loadings = self.evaluate(rows)
        reference_value, reference_loadings = self.evaluate(
            AbsorbedRows(0 * rows.matrix, 0.0, reference)
        )
        level_variances = self.variances[rows.levels] + self.variances[reference]
        variance = np.sum((loadings - reference_loadings) ** 2, axis=0) + level_variances
        difference = value - reference_value
        return difference, np.where(np.isfinite(difference), np.sqrt(variance), np.nan)


@dataclass(eq=False)
class AbsorbedPredictor(Predictor):
    """A predictor from `eta`. Quantities that need the factor's columns use `get_explicit`."""

    spec: ModelSpec
    eta: AbsorbedEta
    pearson_dispersion: float
    error_df: float = np.inf
    overdispersion_df: float = np.inf
    get_explicit: Callable[[], Predictor] = field(kw_only=True)

    def predict(self, new_table: Table, level: float, inflation: float = 1.0) -> Prediction:
        if self.spec.response.transform is not None:
            return self.get_explicit().predict(new_table, level, inflation)
        eta, eta_se = self.eta.evaluate_with_se(self.eta.build_rows(new_table))
        mean = self.spec.response.link.mean(eta)
        se = self.spec.response.link.mean_derivative(eta) * eta_se * inflation**0.5
        df = cap_inflated_df(self.error_df, self.overdispersion_df, inflation)
        multiplier = compute_critical_value(level, df)
        return build_wald_prediction(mean, se, multiplier, self.spec.response.mean_range)

    def predict_target(
        self, new_table: Table, target: PredictionTarget, level: float
    ) -> Prediction:
        return self.get_explicit().predict_target(new_table, target, level)

    def get_predictive_distribution(self, new_table: Table) -> PredictiveDistribution:
        if not is_least_squares(self.spec.formula, self.spec.response):
            return self.get_explicit().get_predictive_distribution(new_table)
        eta, eta_se = self.eta.evaluate_with_se(self.eta.build_rows(new_table))
        return build_student_predictive(
            self.spec.response, eta, np.sqrt(self.pearson_dispersion + eta_se**2), self.error_df
        )

    def compute_effect(
        self, grid: ReferenceGrid, target: PredictionTarget | None = None
    ) -> tuple[Floats, Floats]:
        if target is not None or self.spec.response.transform is not None:
            return self.get_explicit().compute_effect(grid, target)
        predictor, link = self.eta, self.spec.response.link
        level_count = len(predictor.variances)

        def sum_block(block: GridBlock, rows: AbsorbedRows) -> Floats:
            """Return by grid point the mean and its loadings on the level and slope errors."""
            eta, loadings = predictor.evaluate(rows)
            row_count = len(block.row_weights)
            slope = link.mean_derivative(eta)
            bin_indices = np.arange(len(eta)) // row_count * level_count + rows.levels
            by_level = np.bincount(
                bin_indices,
                slope * np.resize(block.row_weights, len(eta)),
                len(eta) // row_count * level_count,
            )
            level_loadings = by_level.reshape(-1, level_count) * np.sqrt(predictor.variances)
            slope_loadings = block.sum_rows(loadings * slope, 1).T
            return np.column_stack([block.sum_rows(link.mean(eta)), level_loadings, slope_loadings])

        with np.errstate(all="ignore"):
            totals = grid.sum_blocks(sum_block, predictor.build_rows, predictor)
            return split_value_and_se(totals)
