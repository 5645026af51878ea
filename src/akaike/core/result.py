"""The specification and the estimates of a fitted model, without its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from akaike.core.baseline import BaselineHazard
from akaike.core.designs import ModelDesign, build_empty_design
from akaike.core.non_estimable import NonEstimableSpace
from akaike.core.response import ResponseSummary
from akaike.core.response_spec import ResponseSpec
from akaike.formula.formula import Formula
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.parallel import SERIAL, Workers


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """How a regression maps new rows to a distribution. It holds no rows."""

    response: ResponseSpec
    #: A design with no rows, which transforms a table.
    design: ModelDesign
    #: The number of fitted observations.
    n: int
    #: Whether the response is a proportion of several trials.
    has_trials: bool
    workers: Workers = SERIAL

    @classmethod
    def from_data(cls, response: ResponseSummary, design: ModelDesign, workers: Workers) -> Self:
        spec = ResponseSpec(family=response.family, transform=response.transform)
        has_trials = response.family.weight_option == "trials" and response.is_weighted
        return cls(spec, build_empty_design(design), response.sample.n, has_trials, workers)

    @property
    def formula(self) -> Formula:
        return self.design.layout.formula


class IntervalCorrection(NamedTuple):
    #: The parameters of the REML refit, in the order of `coef`.
    coef: Floats
    #: The between-within df of a mean.
    mean_df: float
    #: Whether the fixed terms leave some grouping factor no df, so that its variance is unknown.
    saturated: bool
    #: As in `RestrictedFit`. Satterthwaite's df replace `mean_df` unless it is None.
    covariance_slopes: Floats | None


@dataclass(frozen=True, eq=False)
class RandomEffectEstimates:
    """The predicted effects of a mixed model's groups, standardised, by model."""

    #: Whether each effect occurs in a fitted row, followed by False for a new group.
    observed: Bools
    #: The conditional modes, by model and effect.
    modes: Floats
    #: The derivatives of the modes, by model, independent error and effect.
    loadings: Floats
    #: The two effects of each stored conditional covariance, and its value by model.
    pairs: Ints
    covariances: Floats

    def _compute_keys(self, first: Ints, second: Ints) -> Ints:
        lower, upper = np.minimum(first, second), np.maximum(first, second)
        return np.asarray(lower * len(self.observed) + upper)

    @cached_property
    def _sorted_keys(self) -> tuple[Ints, Ints]:
        keys = self._compute_keys(*self.pairs)
        return keys[order := np.argsort(keys)], order

    def get_covariances(self, first: Ints, second: Ints) -> Floats:
        """Return by model the conditional covariances of effects; 0 for a pair that has none."""
        keys, order = self._sorted_keys
        requested = self._compute_keys(first, second)
        positions = np.minimum(np.searchsorted(keys, requested), len(keys) - 1)
        return np.where(keys[positions] == requested, self.covariances[:, order[positions]], 0.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class FitResult:
    """The estimates of one or more models in the parameters of one design.

    The first axis of every array is the model, so a single fit is a stack of one.
    """

    #: In the design's scaled columns, with 0 for a parameter that is absent or aliased.
    coefs: Floats
    #: W such that W Wᵀ × `error_variance` is the covariance. Each column is an independent error.
    covariance_roots: Floats
    #: The log-likelihood at `coefs`, which excludes any penalty.
    loglik: Floats
    #: The number of linearly independent parameters.
    rank: Floats
    #: The effective degrees of freedom: `rank`, unless a penalty reduces it.
    edf: Floats
    #: The degrees of freedom of the standard errors.
    error_df: Floats
    #: The Pearson dispersion of a classical model, or 1.
    error_variance: Floats
    non_estimable: NonEstimableSpace
    #: Each flag of a single fit, with its cause. The models of a larger stack have none.
    flags: Mapping[str, str] = field(default_factory=dict)
    #: The degrees of freedom of c-hat; infinite if intervals treat it as known.
    overdispersion_df: float = np.inf
    #: A change in the mean's predictor that alters the distribution markedly.
    eta_scale: float = 1.0
    #: The residuals over which a smeared mean is averaged, and their weights.
    smearing: tuple[Floats, Floats] | None = None
    #: Of a mixed model. None predicts every group as a new one.
    random_effects: RandomEffectEstimates | None = None
    #: Of a single mixed model. None gives Wald intervals from the ML variances.
    correction: IntervalCorrection | None = None
    #: Of Cox models.
    baselines: Sequence[BaselineHazard] = ()

    def __len__(self) -> int:
        return len(self.coefs)
