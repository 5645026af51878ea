"""The properties of a native regression that depend only on its formula and response."""

from collections.abc import Sequence

import numpy as np

from akaike.core.designs import ModelDesign
from akaike.core.fit import FittedModel
from akaike.core.held_out import Quantity
from akaike.core.response import Response, ResponseSummary
from akaike.core.response_spec import (
    has_fixed_variance,
    is_classical,
    is_least_squares,
    supports_quasi_likelihood,
)
from akaike.families.links import LINKS, Link
from akaike.formula.design import find_factor_columns
from akaike.formula.formula import Formula
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import UnavailableError, format_list
from akaike.runtime.parallel import Workers


class RegressionFit(FittedModel):
    """The base of all native regressions, whether or not their rows are in memory."""

    is_native = True
    #: The fit to each imputed dataset, if values were imputed.
    imputation_fits: Sequence[RegressionFit] = ()
    supported_quantities: tuple[Quantity, ...] = ("log_density", "mean")

    def __init__(
        self, name: str, formula: Formula, response: ResponseSummary, workers: Workers
    ) -> None:
        self.name, self.formula, self.response, self.workers = name, formula, response, workers
        self.sample = response.sample
        self.notes = response.notes
        self.flags = {}
        self.measure, self.mean_range = response.measure, response.mean_range
        self.scale = f"{response.family.coefficient_scale} of {formula.response.text}"
        self.loglik = self.dispersion = np.nan
        self.fixed_variance = has_fixed_variance(formula, response)
        self.supports_quasi_likelihood = supports_quasi_likelihood(formula, response)

    @property
    def can_estimate_overdispersion(self) -> bool:
        """Whether c-hat is estimable. It is not if every row is a single trial."""
        return (
            self.supports_quasi_likelihood
            and self.is_usable
            and not self.response.has_single_trials
        )

    @property
    def overdispersion_df(self) -> float:
        parameter_count = self.k - len(self.response.family.predictors) + 1
        df = self.sample.n - parameter_count
        return float(df) if self.supports_quasi_likelihood and df > 0 else np.inf

    def get_error_inflation(self, chat: float | None) -> float:
        family = self.response.family
        uses_pearson = family.variance is not None and not family.discrete
        if uses_pearson or self.sample.subjects is not None:
            return 1.0
        return super().get_error_inflation(chat)

    def require_usable(self) -> None:
        if not self.is_usable:
            raise UnavailableError(format_list(self.flags.values()))

    def get_params(self) -> dict[str, float]:
        return {"dispersion": self.dispersion} if self.response.family.has_dispersion else {}

    def get_regression_data(self) -> tuple[Formula, Response]:
        self.require_usable()
        return self.formula, self.response.get_rows()

    def get_trials(self) -> Floats | float:
        has_trials = self.response.family.weight_option == "trials"
        return self.response.get_rows().precision if has_trials else 1.0

    @property
    def description(self) -> str:
        return f"{self.response.family.name} family, {self.response.link.name} link"

    @property
    def formulas(self) -> list[Formula]:
        return [self.formula]

    @property
    def offset_link(self) -> Link | None:
        if self.response.transform is None:
            return self.response.link
        is_logged = self.formula.response.is_call("log", "log1p")
        return LINKS["log"] if is_logged and self.response.link.name == "identity" else None

    @property
    def is_classical(self) -> bool:
        return is_classical(self.formula, self.response)

    def get_design(self) -> ModelDesign:
        """Return the design of the rows of `sample`."""
        self._raise_unavailable("it has no design")

    @property
    def is_least_squares(self) -> bool:
        return is_least_squares(self.formula, self.response)

    @property
    def auxiliary_params(self) -> dict[str, float]:
        return {} if self.is_least_squares else self.get_params()

    def describe_conventions(self, include_likelihood: bool) -> list[str]:
        has_dispersion, transform = self.response.family.has_dispersion, self.response.transform
        has_weights = has_dispersion and self.response.is_weighted
        counts_dispersion = include_likelihood and has_dispersion
        includes_jacobian = include_likelihood and transform
        conditions = {
            "Rows had precision weights.": has_weights,
            "An estimated dispersion counted as a parameter.": counts_dispersion,
            "The likelihood of a transformed response included its Jacobian.": includes_jacobian,
        }
        return [sentence for sentence, applies in conditions.items() if applies]

    @property
    def predictors(self) -> Sequence[str]:
        return self.formula.predictors

    @property
    def factor_columns(self) -> set[str]:
        return find_factor_columns(self.formula)

    @property
    def group_columns(self) -> set[str]:
        groups = {
            column
            for term in self.formula.random
            for node in term.group
            for column in node.iter_columns()
        }
        return groups - {name for node in self.formula.iter_nodes() for name in node.iter_columns()}

    @property
    def family_name(self) -> str:
        return self.response.family.name
