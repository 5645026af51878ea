"""Criteria that are sums over rows, computed by an additional pass over a Dask frame."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.sample import ROWS_REQUIRED_MESSAGE
from akaike.criteria.catalogue import LOO
from akaike.criteria.criterion import CRITERIA, Criterion, Statistic
from akaike.criteria.excluded_rows import MAX_EXCLUDED_FRACTION, ExcludedRows, FoldValues
from akaike.criteria.options import ScoringOptions
from akaike.criteria.scorer import Scorer, require_finite_estimates
from akaike.partitioned.fit import PartitionedFit
from akaike.partitioned.partitions import PartitionFrame
from akaike.partitioned.passes import WeightedMoments
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, UnavailableError, format_list
from akaike.runtime.parallel import SERIAL

#: The statistics that need a pass over the rows. Only a linear model has the second in closed form.
POINTWISE_STATISTICS = (Statistic.TRACE, Statistic.LEAVE_ONE_OUT)
_GLM_STATISTICS = (Statistic.LOGLIK, Statistic.TRACE)
_LINEAR_STATISTICS = (Statistic.LOGLIK, Statistic.RSS, *POINTWISE_STATISTICS)


def check_criteria(scoring: ScoringOptions, is_linear: bool) -> None:
    statistics = _LINEAR_STATISTICS if is_linear else _GLM_STATISTICS
    supported = [c.name for c in CRITERIA.values() if c.requires in statistics]
    for criterion in (c for c in scoring.criteria if c.requires not in statistics):
        raise InputError(
            f"{criterion} cannot be computed for {'a linear model' if is_linear else 'a GLM'} of a "
            f"Dask frame. Use one of {format_list(supported, 12)}. "
            "For others, pass a sample in memory."
        )


def _compute_moments(
    fit: PartitionedFit, compute_values: Callable[[PartitionFrame], Floats]
) -> WeightedMoments:
    # Return the exception as a value, because Dask would log a raised one as a task failure.
    def summarise(part: PartitionFrame) -> WeightedMoments | UnavailableError:
        try:
            return WeightedMoments.from_values(compute_values(part), part.counts)
        except UnavailableError as reason:
            return reason

    def merge(
        parts: list[WeightedMoments | UnavailableError],
    ) -> WeightedMoments | UnavailableError:
        reason = next((part for part in parts if isinstance(part, UnavailableError)), None)
        return reason or WeightedMoments.merge(
            [part for part in parts if isinstance(part, WeightedMoments)]
        )

    result = fit.factorisation.partitions.map_reduce(summarise, merge)
    if isinstance(result, UnavailableError):
        raise result
    return result


class PartitionedScorer(Scorer):
    fit: PartitionedFit

    def __init__(self, fit: FittedModel, scoring: ScoringOptions) -> None:
        super().__init__(fit, scoring)
        self._means: dict[Criterion, float] = {}

    def _with_partition(self, part: PartitionFrame) -> Scorer:
        scoring = replace(self.scoring, workers=SERIAL, excluded_rows=ExcludedRows())
        return Scorer(self.fit.with_partition(part), scoring)

    def compute_trace(self) -> float:
        return self.fit.sample.n * self._influence_moments.mean

    def compute_bootstrap_optimism(self) -> float:
        raise UnavailableError(ROWS_REQUIRED_MESSAGE)

    def compute_held_out_value(self, criterion: Criterion) -> float:
        if not (criterion.is_leave_one_out and self.fit.is_least_squares):
            raise UnavailableError(ROWS_REQUIRED_MESSAGE)
        self.excluded_rows.get_causes(criterion)
        return criterion.get_scale(self.fit.sample.n) * self._get_mean_score(criterion)

    def _get_mean_score(self, criterion: Criterion) -> float:
        if criterion not in self._means:
            moments = _compute_moments(
                self.fit,
                lambda part: self._with_partition(part)._compute_finite_row_scores(criterion),
            )
            self._means[criterion] = moments.mean
        return self._means[criterion]

    def iter_failed_folds(self, criterion: Criterion) -> Iterator[FoldValues]:
        """Raise `InputError` if rows would have to be excluded, which partitions do not support."""

        def has_unit_leverage(part: PartitionFrame) -> Floats:
            return (self.fit.with_partition(part).compute_leverage() > 1 - 1e-9).astype(np.float64)

        if criterion.requires in POINTWISE_STATISTICS and self.fit.is_least_squares:
            try:
                self._get_mean_score(criterion)
            except UnavailableError as reason:
                if 0 < _compute_moments(self.fit, has_unit_leverage).mean <= MAX_EXCLUDED_FRACTION:
                    raise InputError(
                        f"{criterion} cannot score {self.fit.name}: {reason}. Merge its rare "
                        "levels, remove such rows, or pass the data in memory."
                    ) from None
        return iter(())

    def compute_loo_optimism(self) -> float:
        unfiltered_scorer = self.with_options(replace(self.scoring, excluded_rows=ExcludedRows()))
        return unfiltered_scorer.compute_value(LOO) / 2 + self.fit.loglik

    @cached_property
    def _influence_moments(self) -> WeightedMoments:
        require_finite_estimates(self.fit)
        self.fit.prepare_scores()
        return _compute_moments(
            self.fit, lambda part: self._with_partition(part).fit.compute_influence()
        )

    def compute_trace_se(self) -> float:
        return self.fit.sample.n * self._influence_moments.standard_error

    def compute_delta_se(self, best: Scorer, criterion: Criterion) -> float:
        best = cast(PartitionedScorer, best)
        # Cache these first, because a partition task cannot start a pass.
        if criterion.requires is Statistic.TRACE:
            _ = self._influence_moments, best._influence_moments
        differences = _compute_moments(
            self.fit,
            lambda part: (
                criterion.compute_row_scores(self._with_partition(part))
                - criterion.compute_row_scores(best._with_partition(part))
            ),
        )
        return criterion.get_scale(self.fit.sample.n) * differences.standard_error
