"""The fit of a translated statsmodels model."""

from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from akaike.adapters.sm.translation import StatsmodelsColumns
from akaike.core.fit import FittedModel
from akaike.core.held_out import PointwiseValues, Quantity
from akaike.core.predictor import Prediction, Predictor
from akaike.core.sample import Sample
from akaike.data.table import Table
from akaike.families.links import Link
from akaike.models.regression.fit import InMemoryFit
from akaike.runtime.arrays import ALL, Floats, RowIndexer
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import Workers


class _TranslatedPredictor(Predictor):
    """A native predictor that reads the columns of the statsmodels formula."""

    def __init__(self, native: Predictor, columns: StatsmodelsColumns, can_inflate: bool) -> None:
        self._native = native
        self._columns = columns
        self._can_inflate = can_inflate
        self.error_df = native.error_df
        self.overdispersion_df = native.overdispersion_df

    def predict(self, new_table: Table, level: float, inflation: float = 1.0) -> Prediction:
        table = self._columns.build_new_table(new_table)
        return self._native.predict(table, level, inflation if self._can_inflate else 1.0)

    def get_prediction_df(self, new_table: Table) -> Floats | float:
        return self._native.get_prediction_df(self._columns.build_new_table(new_table))


class TranslatedFit(FittedModel):
    """A native regression, without the methods that need a native formula or independent rows."""

    sample: Sample
    no_random_effects_reason = (
        "the random effects of a statsmodels MixedLM are not reported, so fit the same model as a "
        "formula, such as ak.fit('y ~ x + (x | group)', data)"
    )

    def __init__(
        self, native: InMemoryFit, columns: StatsmodelsColumns, notes: tuple[str, ...]
    ) -> None:
        self._native, self._columns, self.notes = native, columns, notes
        self.name = native.name
        self.sample = native.sample
        self.flags = native.flags
        self.k = native.k
        self.loglik = native.loglik
        self.measure = native.measure
        self.scale, self.mean_range = native.scale, native.mean_range
        self.error_df = native.error_df
        self.has_corrected_errors = native.has_corrected_errors

    def get_uncorrected(self) -> Self:
        uncorrected = copy(self)
        uncorrected._native = self._native.get_uncorrected()
        uncorrected.has_corrected_errors = False
        return uncorrected

    def _get_corrected_estimates(self) -> pd.DataFrame:
        if not self.has_corrected_errors:
            return super()._get_corrected_estimates()
        identified = self.get_coefficients()["estimate"].notna()
        return self._native.get_interval_estimates().where(identified, axis=0)

    @property
    def interval_method(self) -> str:
        return self._native.interval_method

    def get_trials(self) -> Floats | float:
        return self._native.get_trials()

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        raise UnavailableError(
            "a mixed model has no per-row values, as its rows are not independent"
        )

    def refit(self, counts: Floats) -> FittedModel:
        raise UnavailableError("a mixed model cannot be scored on held-out rows")

    def get_coefficients(self) -> pd.DataFrame:
        names, estimate, se = self._native.get_identified_estimates()
        return pd.DataFrame({"estimate": estimate, "se": se}, index=names)

    def get_predictor(self) -> Predictor:
        if self._native.response.transform is not None and not self._columns.has_constant_variance:
            raise UnavailableError(
                "the mean of its transformed response depends on the random effects"
            )
        return _TranslatedPredictor(
            self._native.get_predictor(), self._columns, not self._columns.random
        )

    @property
    def design_names(self) -> Sequence[str]:
        return self._native.design_names

    @property
    def predictors(self) -> Sequence[str]:
        return self._columns.recipe.predictors


class IndependentFit(TranslatedFit):
    loo_groups_copies = True
    no_random_effects_reason = FittedModel.no_random_effects_reason

    def __init__(
        self, native: InMemoryFit, columns: StatsmodelsColumns, notes: tuple[str, ...]
    ) -> None:
        super().__init__(native, columns, notes)
        self.supports_quasi_likelihood = native.supports_quasi_likelihood
        self._label_values = _encode_labels(native.sample.levels)
        if native.sample.levels:
            y = self._label_values[native.response.values.astype(np.intp)]
            self.sample = replace(native.sample, y=y, levels=())

    def _wrap_native(self, native: InMemoryFit, sample: Sample | None = None) -> FittedModel:
        """Wrap `native`, with the independent units of `sample` (by default, of this fit)."""
        fit = IndependentFit(native, self._columns, self.notes)
        fit.sample = fit.sample.with_units_of(self.sample if sample is None else sample)
        return fit

    def estimate_overdispersion(self) -> float:
        return self._native.estimate_overdispersion()

    @property
    def overdispersion_df(self) -> float:
        return self._native.overdispersion_df

    def get_error_inflation(self, chat: float | None) -> float:
        return self._native.get_error_inflation(chat)

    def _require_mean(self) -> None:
        if len(self._label_values):
            raise UnavailableError("its response is a category, which has no mean")

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        if self.is_usable:
            return self._native.log_density(rows)
        return self.sample.build_nan_array("", rows)

    def compute_pointwise(
        self, quantities: Collection[Quantity], rows: RowIndexer = ALL
    ) -> PointwiseValues:
        if "mean" in quantities:
            self._require_mean()
        if self.is_usable:
            return self._native.compute_pointwise(quantities, rows)
        return super().compute_pointwise(quantities, rows)

    def mean(self, rows: RowIndexer = ALL) -> Floats:
        self._require_mean()
        return self._native.compute_pointwise(["mean"], rows)["mean"]

    def compute_leave_one_out(
        self, quantities: Collection[Quantity], workers: Workers
    ) -> PointwiseValues:
        if "mean" in quantities:
            self._require_mean()
        if not self.is_usable:
            return self.compute_pointwise(quantities)
        if self.sample.is_grouped:
            return super().compute_leave_one_out(quantities, workers)
        return self._native.compute_leave_one_out(quantities, workers)

    def refit(self, counts: Floats) -> FittedModel:
        return self._wrap_native(self._native.refit(counts))

    def refit_bootstrap(self, counts: Floats) -> FittedModel:
        return self._wrap_native(self._native.refit_bootstrap(counts))

    def draw_response(self, rng: np.random.Generator) -> Floats:
        y = self._native.draw_response(rng)
        return self._label_values[y.astype(np.intp)] if len(self._label_values) else y

    def with_response(self, y: Floats) -> FittedModel:
        if len(self._label_values):
            y = np.argmax(y == self._label_values[:, None], axis=0).astype(np.float64)
        return self._wrap_native(self._native.with_response(y))

    def expand_counts(self) -> FittedModel:
        if (self.sample.counts == 1).all():
            return self
        return self._wrap_native(
            self._native.expand_counts(), self.sample.take(self.sample.get_expanded_indices())
        )

    def compute_derivatives(self) -> tuple[Floats, Floats]:
        if not self.flags.keys() <= {"aliased"}:
            raise UnavailableError("its likelihood has no curvature at the maximum")
        return self._native.compute_derivatives()

    def get_predictor(self) -> Predictor:
        self._require_mean()
        return super().get_predictor()

    @property
    def family_name(self) -> str:
        return self._native.family_name

    @property
    def coefficient_parts(self) -> list[str]:
        return self._native.coefficient_parts

    @property
    def offset_values(self) -> Floats | None:
        return self._native.offset_values

    @property
    def offset_link(self) -> Link | None:
        return self._native.offset_link


def _encode_labels(labels: Sequence[object]) -> Floats:
    """Return the numeric values of `labels` if they are numbers, and otherwise their indices."""
    try:
        return np.array(labels, dtype=np.float64)
    except TypeError, ValueError:
        return np.arange(len(labels), dtype=np.float64)
