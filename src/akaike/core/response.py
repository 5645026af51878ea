"""A regression's response: its values, family, weights, censoring and transformation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from akaike.core.response_spec import ResponseSpec
from akaike.core.sample import Sample, SampleSummary
from akaike.families.catalogue import find_supporting_family
from akaike.families.family import Measure
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import ALL, Bools, Floats, Ints, RowIndexer

# An RSS below this fraction of the total sum of squares is rounding error.
_PERFECT_FIT_TOLERANCE = 1e-24
_EPS = float(np.finfo(np.float64).eps)


class ResponseSummary(ResponseSpec, ABC):
    """The statistics of a response that a fit needs, whether or not its rows are in memory.

    `Response` documents the members.
    """

    sample: SampleSummary
    unsupported_reason: str
    notes: tuple[str, ...]

    @abstractmethod
    def get_rows(self) -> Response:
        """Return the response with its rows, or raise `UnavailableError` if not in memory."""

    @property
    @abstractmethod
    def measure(self) -> Measure: ...

    @property
    @abstractmethod
    def is_weighted(self) -> bool: ...

    @property
    @abstractmethod
    def total_jacobian(self) -> float: ...

    @property
    @abstractmethod
    def total_log_constant(self) -> float: ...

    @property
    @abstractmethod
    def deviance_floor(self) -> float: ...

    @property
    def has_single_trials(self) -> bool:
        """Whether every row is one trial, so that the dispersion is not identifiable."""
        return self.family.weight_option == "trials" and not self.is_weighted

    @property
    def log_scale_floor(self) -> float:
        """The log of the dispersion of a perfect fit."""
        return float(np.log(self.deviance_floor / self.sample.n) * self.family.scale_power / 2)


@dataclass(frozen=True, eq=False)
class Response(ResponseSummary):
    """A response with its rows in memory."""

    sample: Sample
    #: On the modelled scale: the proportion for trials, and a finite endpoint for censored rows.
    values: Floats
    #: Precision weights, or trials.
    precision: Floats
    #: log |dg/dy| of each row.
    jacobian: Floats | float = 0.0
    #: The reason that the values are outside the family's support, or "".
    unsupported_reason: str = ""
    notes: tuple[str, ...] = ()
    #: Whether to integrate random effects by Laplace's method even if quadrature is possible.
    use_laplace: bool = False

    def get_rows(self) -> Self:
        return self

    @property
    def endpoints(self) -> Floats | None:
        return self.sample.endpoints

    @property
    def measure(self) -> Measure:
        """The measure of the likelihood; "density" for a mixed family if no value is 0."""
        measure = self.family.measure
        return "density" if measure == "mixed" and (self.values != 0).all() else measure

    @cached_property
    def is_weighted(self) -> bool:
        """Whether any row has a precision other than 1."""
        return bool((self.precision != 1).any())

    @cached_property
    def weights(self) -> Floats:
        return self.sample.counts * self.precision

    @property
    def row_data(self) -> list[Floats]:
        """The per-row arrays that the family's `log_likelihood` takes."""
        if self.endpoints is None:
            return [self.values, self.precision]
        return [self.endpoints[0], self.precision, self.endpoints[1], self.endpoints[2]]

    def log_density(self, etas: list[Value], rows: RowIndexer = ALL) -> Floats:
        """Return the log-density of the untransformed response in `rows`, for finite `etas`."""
        with np.errstate(all="ignore"):
            values = self.family.log_likelihood([array[rows] for array in self.row_data], *etas)
        return np.asarray(values + np.broadcast_to(self.jacobian, len(self.values))[rows])

    @cached_property
    def total_jacobian(self) -> float:
        if not np.ndim(self.jacobian):
            return 0.0
        return self.sample.compute_total(np.asarray(self.jacobian))

    @cached_property
    def log_constant(self) -> Floats:
        """The parameter-free part of each row's normal log-likelihood, excluding log 2π."""
        return 0.5 * np.log(self.precision) + self.jacobian

    @cached_property
    def total_log_constant(self) -> float:
        return self.sample.compute_total(self.log_constant)

    @cached_property
    def mean(self) -> float:
        return float(self.weights @ self.values / self.weights.sum())

    @cached_property
    def deviance_floor(self) -> float:
        """The deviance of a perfect fit, which consists of rounding error."""
        family, x, mean = self.family, self.values, self.mean
        with np.errstate(all="ignore"):
            # The scale refers to the predictor, not to the response.
            if family.scale_power == 1:
                x = np.nan_to_num(self.link.apply(x), posinf=0, neginf=0)
                mean = float(self.weights @ x / self.weights.sum())
            rounding = 4 * _EPS * mean
            # Rounding error in the predictor propagates through the link.
            if not family.is_least_squares:
                rounding *= 8 * (1 + self.link.is_unbounded * abs(np.log(abs(mean) or 1)))
        total = float(self.weights @ (x - mean) ** 2)
        floor = max(_PERFECT_FIT_TOLERANCE * total, rounding**2 * float(self.weights.sum()), 1e-290)
        variance = None if family.discrete else getattr(family, "base", family).variance
        return floor / (1.0 if variance is None else float(variance(mean)) or 1.0)

    def with_frequencies(self, counts: Floats, copies_grouped: bool = False) -> Self:
        copies_grouped |= self.sample.copies_grouped
        sample = replace(self.sample, counts=counts, copies_grouped=copies_grouped)
        family = self.family.adapt_to_response(self.values, counts)
        updated = replace(self, sample=sample, family=family)
        if "log_constant" in self.__dict__:
            updated.__dict__["log_constant"] = self.log_constant
        return updated

    def take(self, rows: Ints) -> Self:
        """Return the response in `rows`, each with a count of 1."""
        subset = replace(self, sample=self.sample.take(rows), precision=self.precision[rows])
        assert subset.sample.y is not None
        return subset.with_values(subset.sample.y)

    def with_values(self, y: Floats) -> Self:
        """Return the response with `y` as its untransformed values or, if 2-D, its endpoints."""
        if y.ndim > 1:
            censored = replace(self, sample=replace(self.sample, endpoints=y))
            return replace(censored, family=self.family.with_censoring(y)).with_values(y[0])
        values, jacobian = y, self.jacobian
        if self.transform is not None:
            values, slope = self.transform.apply(y)
            with np.errstate(all="ignore"):
                jacobian = 0.0 if self.family.discrete else np.log(np.abs(slope))
        sample = replace(self.sample, y=y)
        family = self.family.adapt_to_response(y, self.sample.counts)
        updated = replace(self, sample=sample, family=family, values=values, jacobian=jacobian)
        return replace(updated, unsupported_reason=updated._describe_unsupported_value())

    def _suggest_family(self, is_invalid: Bools) -> str:
        family, y = self.family, self.values
        if self.endpoints is not None:
            return "family='gaussian' takes it"
        if family.mean_range == (0, 1) and y.min() >= 0 and y.max() <= 1 and (y % 1).any():
            return _suggest_proportion_family(y)
        alternative = find_supporting_family(y * (self.precision if family.discrete else 1))
        allows_hurdle = (
            "hurdle" in family.zero_parts and not y[is_invalid].any() and self.transform is None
        )
        hurdle_text = ", and so does this one with hurdle(1)" if allows_hurdle else ""
        return f"family={alternative!r} takes it{hurdle_text}"

    def _describe_unsupported_value(self) -> str:
        is_invalid = ~(np.isfinite(self.values) & np.isfinite(self.jacobian))
        cause = f"{self.transform.node.text} has no density there" if self.transform else ""
        if not is_invalid.any():
            is_invalid, cause = ~self.family.is_in_support(self.values, self.precision), "range"
        if not is_invalid.any():
            return ""
        row, family = int(is_invalid.argmax()), self.family
        if cause == "range":
            support = family.support + (f" as {self.transform.node.text}" if self.transform else "")
            suggestion = self._suggest_family(is_invalid)
            cause = f"the {family.name} family needs {support} ({suggestion})"
        assert self.sample.y is not None
        trials = self.precision[row] if family.weight_option == "trials" else 1
        value = self.sample.y[row] * trials
        location = f"{self.sample.response} is {value:g} in {self.sample.get_row_name(row)}"
        return f"{location}, and {cause or 'that is not finite'}"


def _suggest_proportion_family(y: Floats) -> str:
    """Suggest a family for proportions `y`. A hurdle lets beta take 0 or 1, but not both."""
    has_zeros, has_ones = y.min() == 0, y.max() == 1
    binomial_advice = "for proportions of counts, give family='binomial' their trials"
    if has_zeros and has_ones:
        return binomial_advice
    hurdle_text = " with hurdle(1)" if has_zeros or has_ones else ""
    response_text = "1 minus the proportion" if has_ones else "the proportion"
    return f"{binomial_advice}; otherwise family='beta'{hurdle_text} takes {response_text}"
