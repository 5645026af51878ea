"""A fit with an absorbed factor, which delegates other operations to the explicit fit."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from akaike.core.designs import PredictorDesigns
from akaike.core.fit import FittedModel
from akaike.core.frame import ModelFrame
from akaike.core.held_out import PointwiseValues, Quantity
from akaike.core.predictor import Predictor
from akaike.core.response import Response
from akaike.core.result import ModelSpec
from akaike.core.sample import Sample
from akaike.formula.coding import format_contrast_names
from akaike.formula.formula import Formula
from akaike.formula.layouts import PartLayouts
from akaike.models.absorbed.factor import AbsorbedFactor
from akaike.models.absorbed.objective import AbsorbedObjective
from akaike.models.absorbed.penalised import fit_penalised_levels
from akaike.models.absorbed.predictor import AbsorbedEta, AbsorbedPredictor, AbsorbedRows
from akaike.models.factory import fit_formula
from akaike.models.regression.base import RegressionFit
from akaike.models.regression.solution import describe_aliasing, describe_separation
from akaike.numerics import codes
from akaike.numerics.qr import compute_column_basis, compute_inverse_root
from akaike.runtime.arrays import ALL, Floats, Ints, RowIndexer
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import Workers


class AbsorbedFit(RegressionFit):
    """A fit without columns for its factor. Operations that need them use `explicit_fit`."""

    response: Response
    sample: Sample

    def __init__(
        self, name: str, formula: Formula, frame: ModelFrame, objective: AbsorbedObjective
    ) -> None:
        response, layout = objective.response, objective.layout
        super().__init__(name, formula, response, objective.workers)
        self._frame = frame
        self._objective = objective
        family = response.family
        basis = compute_column_basis(objective.root, layout.tolerance)
        self._retained_columns = retained = basis.independent_columns
        solution = objective.make_minimiser(len(retained)).minimise(retained)
        self._theta = np.zeros(len(layout))
        self._effects = objective.get_initial_effects()
        self._theta[retained] = solution.coef
        self.k = len(retained) + objective.level_count
        self._df = self.sample.n - self.k + family.has_dispersion
        #: Whether only level effects or the dispersion, if anything, are at a boundary.
        self.is_regular = solution.status in (codes.CONVERGED, codes.BOUNDARY) and self._df > 0
        if objective.effect_limits.any():
            self.is_regular &= (
                objective.compute_active_rank() == len(retained) - family.has_dispersion
            )
        with np.errstate(all="ignore"):
            self._profile = objective.compute_profile(self._theta, self._effects)
        self.loglik = response.total_jacobian - self._profile.loss
        self.error_df = np.inf if family.discrete else self._df
        self.dispersion = float(np.exp(self._theta[layout.columns[1]].sum()))
        self._flag_columns()
        if solution.status == codes.BOUNDARY:
            self.dispersion = np.inf if self.dispersion > 1 else 0.0
            self.flags["boundary"] = (
                f"its dispersion is {self.dispersion:g}, at the edge of its range"
            )

    def _flag_columns(self) -> None:
        objective, layout = self._objective, self._objective.layout
        dropped = [
            layout.names[j] for j in np.setdiff1d(layout.columns[0][1:], self._retained_columns)
        ]
        if objective.effect_limits.any():
            levels = np.array(self._level_names)
            diverges = np.isinf(objective.effect_limits)
            dropped += levels[np.isnan(objective.effect_limits)].tolist()
        if dropped:
            self.flags["aliased"] = describe_aliasing(self.response, dropped)
        if separated_count := self.sample.n - objective.active_counts.sum():
            # Each level's coefficient is its difference from the first.
            self.flags["separation"] = describe_separation(
                self.response, separated_count, levels[diverges | diverges[0]]
            )

    @cached_property
    def _cached_explicit_fit(self) -> FittedModel:
        return fit_formula(self.name, self.formula, self.response, self._frame, self.workers)

    @property
    def explicit_fit(self) -> FittedModel:
        # A ranking may have regrouped the rows since caching.
        self._cached_explicit_fit.sample = self.sample
        return self._cached_explicit_fit

    def _refit_response(self, response: Response) -> FittedModel:
        objective = self._objective
        new_objective = AbsorbedObjective(
            response, objective.uncentred.design, self.workers, objective.factor
        )
        return _fit_objective(self.name, self.formula, self._frame, new_objective)

    def refit(self, counts: Floats) -> FittedModel:
        return self._refit_response(self.response.with_frequencies(counts))

    def with_response(self, y: Floats) -> FittedModel:
        return self._refit_response(self.response.with_values(y))

    def _get_etas(self, theta: Floats, effects: Floats) -> list[Floats]:
        eta, *other_etas = self._objective.compute_etas(theta)
        return [eta + effects[self._objective.factor.codes], *other_etas]

    @cached_property
    def _etas(self) -> list[Floats]:
        return self._get_etas(self._theta, self._effects + self._objective.effect_limits)

    @cached_property
    def _penalised_estimate(self) -> tuple[list[Floats], AbsorbedEta] | None:
        """The penalised linear predictors of the fitted rows, and the predictor for new rows."""
        objective = self._objective
        estimate = fit_penalised_levels(
            objective, self._retained_columns, self._theta, self._effects
        )
        if estimate is None:
            return None
        theta, effects, extra_information = estimate
        effects = np.where(np.isnan(objective.effect_limits), np.nan, effects)
        etas = self._get_etas(theta, effects)
        weights = self._compute_weights_and_dispersion(etas, objective.counts)[0]
        return etas, AbsorbedEta(objective, theta, effects, weights, 1.0, extra_information)

    def _get_penalised_estimate(self) -> tuple[list[Floats], AbsorbedEta]:
        if self._penalised_estimate is None:
            raise UnavailableError("no penalised estimate was found to predict from")
        return self._penalised_estimate

    def compute_pointwise(
        self, quantities: Collection[Quantity], rows: RowIndexer = ALL
    ) -> PointwiseValues:
        if self._may_be_non_estimable:
            return self.explicit_fit.compute_pointwise(quantities, rows)
        if "separation" not in self.flags:
            return super().compute_pointwise(quantities, rows)
        etas = [eta[rows] for eta in self._get_penalised_estimate()[0]]
        response = self.response
        return {
            quantity: response.link.mean(etas[0])
            if quantity == "mean"
            else response.log_density(etas, rows)
            for quantity in quantities
        }

    @property
    def _may_be_non_estimable(self) -> bool:
        """Whether zero-count rows may depend on a coefficient that other rows do not identify."""
        return len(self._retained_columns) < len(self._theta) - 1 and not self.sample.counts.all()

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        if self._may_be_non_estimable:
            return self.explicit_fit.log_density(rows)
        response, eta = self.response, self._etas[0][rows]
        values = response.log_density([predictor[rows] for predictor in self._etas], rows)
        limits = np.where(eta > 0, *response.family.mean_range[::-1])
        matches_limit = response.values[rows] == limits
        return np.where(np.isinf(eta), np.where(matches_limit, 0.0, -np.inf), values)

    def mean(self, rows: RowIndexer = ALL) -> Floats:
        if self._may_be_non_estimable or self.response.transform is not None:
            return self.explicit_fit.mean(rows)
        return np.asarray(self.response.link.mean(self._etas[0][rows]))

    def compute_influence(self) -> Floats:
        if self.sample.is_grouped:
            return self.explicit_fit.compute_influence()
        objective, profile, levels = self._objective, self._profile, self._objective.factor.codes
        predictor_indices = objective.layout.predictor_indices[self._retained_columns]
        free_columns = self._retained_columns[predictor_indices <= ("boundary" not in self.flags)]
        hessian, effect_slopes, level_curvatures = objective.compute_profile_hessian(
            free_columns, profile
        )
        gradients = objective.compute_row_gradients(free_columns, profile)
        gradients = gradients - effect_slopes[:, levels] * profile.slope[0]
        scores = compute_inverse_root(hessian).T @ gradients
        with np.errstate(over="ignore"):
            level_influence = profile.slope[0] ** 2 / level_curvatures[levels]
            influence = np.sum(scores**2, axis=0) + level_influence
            return np.where(objective.active_counts > 0, influence, 0)

    @cached_property
    def _weights_and_dispersion(self) -> tuple[Floats, float]:
        return self._compute_weights_and_dispersion(self._etas, self._objective.active_counts)

    def _compute_weights_and_dispersion(
        self, etas: list[Floats], active_counts: Floats
    ) -> tuple[Floats, float]:
        """Compute each row's expected curvature at unit dispersion, and Pearson's χ² / df."""
        response = self.response
        eta, *other_etas = etas
        assert response.family.variance is not None
        mu = response.link.mean(eta := np.where(active_counts > 0, eta, 0.0))
        weights = active_counts * response.precision / response.family.variance(mu, *other_etas)
        pearson = weights @ (response.values - mu) ** 2 / self._df
        return weights * response.link.mean_derivative(eta) ** 2, pearson

    def estimate_overdispersion(self) -> float:
        if not self.can_estimate_overdispersion:
            return np.nan
        return self._weights_and_dispersion[1] / self.dispersion

    @cached_property
    def _ml_eta(self) -> AbsorbedEta:
        objective = self._objective
        weights, pearson = self._weights_and_dispersion
        scale = 1.0 if self.response.family.discrete else pearson
        return AbsorbedEta(
            objective, self._theta, self._effects + objective.effect_limits, weights, scale
        )

    @property
    def _eta(self) -> AbsorbedEta:
        return self._get_penalised_estimate()[1] if "separation" in self.flags else self._ml_eta

    @property
    def _level_names(self) -> list[str]:
        factor = self._objective.factor
        return ["Intercept", *format_contrast_names(factor.node, factor.labels.levels)[1:]]

    @cached_property
    def _formula_order(self) -> Ints:
        """The permutation from (intercept, levels, other coefficients) to formula order."""
        layout = self._objective.layout.layouts[""]
        level_count = len(self._objective.factor)
        factor_start = layout.starts[self._objective.factor.term_index]
        return np.asarray(
            np.r_[
                0,
                level_count : level_count + factor_start - 1,
                1:level_count,
                level_count + factor_start - 1 : level_count + len(layout) - 1,
            ]
        )

    @property
    def design_names(self) -> Sequence[str]:
        names = [*self._level_names, *self._objective.layout.layouts[""].names[1:]]
        return [names[j] for j in self._formula_order]

    @property
    def offset_values(self) -> Floats | None:
        return self._objective.design.offset

    def get_coefficients(self) -> pd.DataFrame:
        if "aliased" in self.flags:
            return self.explicit_fit.get_coefficients()
        to_raw = self._objective.layout.layouts[""].to_raw
        level_count = len(self._objective.factor)
        slopes = to_raw[:, 1:].T
        matrix = np.hstack([slopes[:, :1], np.zeros((len(slopes), level_count - 1)), slopes[:, 1:]])
        level_indices = np.r_[:level_count, np.full(len(slopes), -1)]
        estimate, se = self._ml_eta.evaluate_with_se(
            AbsorbedRows(matrix, 0.0, level_indices), np.where(level_indices > 0, 0, -1)
        )
        table = {"estimate": estimate[self._formula_order], "se": se[self._formula_order]}
        return pd.DataFrame(table, index=list(self.design_names))

    def get_identified_estimates(self) -> tuple[list[str], Floats, Floats]:
        if "aliased" in self.flags:
            return self.explicit_fit.get_identified_estimates()
        return super().get_identified_estimates()

    def get_predictor(self) -> Predictor:
        if "aliased" in self.flags:
            return self.explicit_fit.get_predictor()
        spec = ModelSpec.from_data(self.response, self._objective.design, self.workers)
        return AbsorbedPredictor(
            spec,
            self._eta,
            self._weights_and_dispersion[1],
            self.error_df,
            self.overdispersion_df,
            get_explicit=lambda: self.explicit_fit.get_predictor(),
        )

    def compute_covariance(self, robust: bool = False) -> pd.DataFrame:
        return self.explicit_fit.compute_covariance(robust)

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        return self.explicit_fit.compute_derivatives()

    def compute_leave_one_out(
        self, quantities: Collection[Quantity], workers: Workers
    ) -> PointwiseValues:
        return self.explicit_fit.compute_leave_one_out(quantities, workers)

    def draw_response(self, rng: np.random.Generator) -> Floats:
        return self.explicit_fit.draw_response(rng)

    def expand_counts(self) -> FittedModel:
        return self.explicit_fit.expand_counts()

    def get_rss(self) -> float:
        return self.explicit_fit.get_rss()

    def compute_squared_residuals(self) -> Floats:
        return self.explicit_fit.compute_squared_residuals()


def _fit_objective(
    name: str, formula: Formula, frame: ModelFrame, objective: AbsorbedObjective
) -> FittedModel:
    fit = AbsorbedFit(name, formula, frame, objective)
    return fit if fit.is_regular else fit.explicit_fit


def fit_absorbed(
    name: str,
    formula: Formula,
    factor: AbsorbedFactor,
    response: Response,
    frame: ModelFrame,
    workers: Workers,
) -> FittedModel:
    evaluator = frame.build_evaluator()
    layouts = PartLayouts(factor.remove_from_formula(formula), evaluator, separable=False)
    design = PredictorDesigns.from_layouts(
        layouts, response.family, evaluator, workers, frame.count_unit
    )
    objective = AbsorbedObjective(response, design, workers, factor)
    return _fit_objective(name, formula, frame, objective)
