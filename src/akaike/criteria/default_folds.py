"""Choose the folds when `cv` is not given: shuffled, or in time order."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.held_out import Split
from akaike.core.pit_values import CheckResult
from akaike.core.sample import SampleSummary
from akaike.criteria.excluded_rows import MAX_EXCLUDED_FRACTION
from akaike.criteria.folds import DefaultFolds, Folds, build_splits
from akaike.criteria.units import has_split_units
from akaike.data.columns import LabelColumn
from akaike.formula.design import find_factor_columns
from akaike.formula.formula import Formula
from akaike.models.checks.time_axes import find_time_axes, read_times
from akaike.runtime.errors import InputError, UnavailableError
lazy from akaike.models.checks import table
lazy from akaike.models.checks.residuals import QuantileResiduals

_MIN_TIME_FOLDS = 3
# AICc is defined only with this many rows beyond the parameters.
_MIN_RESIDUAL_ROWS = 2


class FoldChoice(NamedTuple):
    scheme: Folds
    #: Why the order check changed, or could not change, the folds.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class FoldSelector:
    """A lazy selector of a table's default folds. Its training sets share the choice."""

    sample: SampleSummary
    #: The formula of a search, or the fits of a list, whose predictors may hold dates.
    models: Sequence[Formula | FittedModel]
    get_full_fit: Callable[[], FittedModel]
    seed: int
    #: Whether a held-out likelihood is requested, which exists only for whole groups.
    requires_whole_groups: bool = False

    def with_whole_groups(self) -> Self:
        """Return a copy that requires whole groups, or `self` if that cannot change the folds."""
        if self.requires_whole_groups or not self.time_axes:
            return self
        return replace(self, requires_whole_groups=True)

    @cached_property
    def time_axes(self) -> list[str]:
        """The time axes, without dates that only label groups or factor levels.

        Such a date has its own effects.
        """
        predictors = list[str]()
        factor_columns: Collection[str]
        for model in self.models:
            if isinstance(model, Formula):
                factor_columns = find_factor_columns(model)
            else:
                factor_columns = model.factor_columns
            predictors += [name for name in model.predictors if name not in factor_columns]
        return find_time_axes(self.sample, predictors)

    @cached_property
    def choice(self) -> FoldChoice:
        if not self.time_axes:
            return FoldChoice(DefaultFolds())
        full_fit = self.get_full_fit().selected_fit
        if (failure := self._find_order_failure(full_fit)) is None:
            return FoldChoice(DefaultFolds())
        subject, finding = failure
        cause = (
            f"{subject} fails the order check on {finding.subject}, with a serial correlation "
            f"of {finding.statistic:.2f}"
        )
        if (folds := self._choose_time_folds(full_fit, finding.subject)) is None:
            return FoldChoice(DefaultFolds(), (f"{cause}, but it has too few dates for folds.",))
        rows = self.sample.get_rows()
        if self.requires_whole_groups and has_split_units(rows, self._build_splits(folds)):
            note = (
                f"{cause}, but the criterion cv needs folds of whole groups. Use cv_mse for folds "
                "in time order."
            )
            return FoldChoice(DefaultFolds(), (note,))
        note = (
            f"{cause}, so the default is {folds.k} folds in time order, each predicted from "
            "earlier rows. Set cv to a number for shuffled folds."
        )
        return FoldChoice(folds, (note,))

    def _find_order_failure(self, full_fit: FittedModel) -> tuple[str, CheckResult] | None:
        """Return the subject and finding of a failed order check, or None.

        If residuals are unavailable, the response is tested.
        """
        with suppress(UnavailableError, InputError):
            residuals = QuantileResiduals(full_fit, self.seed)
            findings = table.run_checks(residuals, None, None, self.time_axes)
            failed = "order" in table.get_failed_checks(findings)
            return ("The largest model", findings["order"]) if failed else None
        finding = table.check_response_order(self.sample.get_rows(), self.time_axes)
        return ("The response", finding) if finding and finding.p < table.FAMILYWISE_LEVEL else None

    def _build_splits(self, folds: Folds) -> list[Split]:
        return build_splits(folds, self.sample.get_rows(), self.seed) or []

    def _choose_time_folds(self, full_fit: FittedModel, time: str) -> Folds | None:
        """Return the most folds, up to the default, whose training sets can fit the full model."""
        times = read_times(self.sample.get_rows(), time)[self.sample.get_rows().counts > 0]
        max_folds = min(DefaultFolds().k, len(np.unique(times[~np.isnan(times)])) - 1)
        folds = None
        for fold_count in range(max_folds, min(_MIN_TIME_FOLDS, max(max_folds, 2)) - 1, -1):
            if self._can_train(full_fit, self._build_splits(folds := Folds(fold_count, time=time))):
                break
        return folds

    def _can_train(self, fit: FittedModel, splits: Sequence[Split]) -> bool:
        """Return whether `splits` train on more rows than parameters, with few unseen levels."""
        sample = self.sample
        if splits[0].get_training_size(sample.n) < fit.k + _MIN_RESIDUAL_ROWS:
            return False
        is_unseen = np.zeros(len(sample), dtype=bool)
        for name in filter(sample.table.has_column, set(fit.predictors) - set(fit.group_columns)):
            is_factor = name in fit.factor_columns
            column = sample.table.get_labels(name) if is_factor else sample.table.get_column(name)
            if isinstance(column, LabelColumn):
                codes = column.codes[sample.get_rows().positions] + 1
                for split in splits:
                    training_counts = split.get_training_counts(sample.get_rows().counts)
                    level_counts = np.bincount(codes, training_counts)
                    is_unseen[split.test] |= level_counts[codes[split.test]] == 0
        return bool(sample.get_rows().counts @ is_unseen <= MAX_EXCLUDED_FRACTION * sample.n)
