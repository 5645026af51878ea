"""Scoring options, validated once for an entire table of models."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.held_out import Horizon, Quantity, Split
from akaike.core.sample import SampleSummary
from akaike.criteria.catalogue import (
    AIC,
    AICC,
    LOO,
    QAIC,
    QAICC,
    get_criterion,
    get_cross_validation,
    normalise_name,
)
from akaike.criteria.criterion import CRITERIA, Criterion, Loss, RowLoss, Statistic
from akaike.criteria.default_folds import FoldChoice, FoldSelector
from akaike.criteria.excluded_rows import ExcludedRows
from akaike.criteria.folds import (
    DefaultFolds,
    build_splits,
    get_fold_columns,
    has_uniform_coverage,
    parse_scheme,
)
from akaike.criteria.horizon import check_horizon, parse_horizon
from akaike.criteria.units import has_split_units
from akaike.formula.formula import Formula
from akaike.models.censoring import compute_horizon_status, is_censored
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import (
    InputError,
    check_choice,
    check_integer,
    check_non_negative,
    format_count,
)
from akaike.runtime.parallel import Workers

#: The values that `also` accepts in addition to criteria.
EXTRA_COLUMNS = ("delta_se", "r2")
_UNCORRECTED_CRITERIA: dict[Criterion, Criterion] = {AICC: AIC, QAICC: QAIC}


@dataclass(frozen=True, eq=False)
class ScoringOptions:
    criterion: Criterion = AICC
    also: tuple[Criterion, ...] = ()
    cv: Any = field(default_factory=DefaultFolds)
    loss: Loss | None = None
    chat: float | None = None
    bootstrap: int = 1000
    seed: int = 0
    workers: Workers = field(default_factory=Workers)
    #: For a censored response, a loss scores the probability of an event by this time.
    horizon: float | None = None
    #: Whether the user did not specify a criterion.
    is_default_criterion: bool = False
    #: The requested members of `EXTRA_COLUMNS`.
    extra_columns: tuple[str, ...] = ()
    #: The rows that the folds divide.
    sample: SampleSummary | None = None
    nested: bool = False
    #: Whether `chat` was estimated from the data, and is therefore re-estimated on other data.
    chat_estimated: bool = False
    #: The rows that a table's held-out criteria exclude. None for a single model.
    excluded_rows: ExcludedRows | None = None
    #: The number of candidate terms for EBIC, if the search is part of a larger search.
    candidate_term_count: int | None = None
    #: The number of imputed datasets, or 0 to drop rows with missing values.
    imputations: int = 0
    #: Set once, from all the rows. Training sets and resamples inherit it.
    fold_selector: FoldSelector | None = field(default=None, repr=False)
    #: The cached splits of `sample`, shared by copies of these options.
    split_cache: dict[object, list[Split] | None] = field(default_factory=dict, repr=False)

    @classmethod
    def from_arguments(
        cls,
        criterion: str | None = None,
        also: str | Iterable[str] = (),
        cv: Any = None,
        loss: Loss | None = None,
        chat: float | None = None,
        bootstrap: int = 1000,
        seed: int = 0,
        workers: Workers | None = None,
        horizon: float | None = None,
    ) -> Self:
        default_criterion = AICC if chat is None else QAICC
        ranking_criterion = default_criterion if criterion is None else get_criterion(criterion)
        names = also if isinstance(also, Iterable) and not isinstance(also, str) else [also]
        columns = [
            check_choice("column", normalise_name(name), (*CRITERIA, *EXTRA_COLUMNS))
            for name in names
        ]
        other_criteria = tuple(CRITERIA[name] for name in columns if name in CRITERIA)
        needs_loss = any(c.row_loss is RowLoss.CUSTOM for c in (ranking_criterion, *other_criteria))
        if not callable(loss) and (loss is not None or needs_loss):
            raise InputError("loo_loss and cv_loss need loss, a function of (y, prediction).")
        check_chat(chat)
        resample_count, seed = check_integer("bootstrap", bootstrap, 2), check_integer("seed", seed)
        return cls(
            ranking_criterion,
            other_criteria,
            parse_scheme(cv),
            loss,
            chat,
            resample_count,
            seed,
            workers or Workers(),
            parse_horizon(horizon),
            criterion is None,
            tuple(name for name in columns if name in EXTRA_COLUMNS),
        )

    def with_missing_policy(self, missing: str, imputations: int | None) -> Self:
        """Return these options with the treatment of missing values set."""
        if check_choice("missing", missing, ("drop", "impute")) == "impute":
            imputation_count = (
                20 if imputations is None else check_integer("imputations", imputations, 2)
            )
            return replace(self, imputations=imputation_count)
        if imputations is not None:
            raise InputError(f"imputations={imputations!r} requires missing='impute'.")
        return self

    @property
    def criteria(self) -> list[Criterion]:
        return list(dict.fromkeys([self.criterion, *self.also]))

    @property
    def includes_loo(self) -> bool:
        """Whether the leave-one-out likelihood is among the criteria."""
        return LOO in self.criteria

    @property
    def requires_whole_groups(self) -> bool:
        """Whether a criterion is a held-out likelihood over folds, which cannot split a group."""
        return any(c.uses_folds and not c.is_loss for c in self.criteria)

    def resolve_criterion(self, criterion: Criterion) -> Criterion:
        """Return the leave-one-out equivalent of `criterion` if each of its folds is one row."""
        if criterion.uses_folds and self.splits is None:
            return get_cross_validation(Statistic.LEAVE_ONE_OUT, criterion.row_loss)
        return criterion

    @property
    def is_quasi(self) -> bool:
        return self.chat is not None or any(c.is_quasi for c in self.criteria)

    @property
    def inflation(self) -> float:
        """The maximum of c-hat and 1, or 1 if there is no c-hat."""
        return max(self.chat or 1.0, 1.0)

    @cached_property
    def predicted_quantity(self) -> Quantity:
        """The quantity to predict. Without `horizon`, risks are taken at the median event time."""
        if self.horizon is not None:
            return Horizon(self.horizon)
        if (
            self.sample is None
            or not self.sample.is_censored
            or not is_censored(self.sample.get_rows())
        ):
            return "mean"
        endpoints = self.sample.get_rows().endpoints
        assert endpoints is not None
        upper = endpoints[1]
        return Horizon(float(np.median(upper[upper < np.inf])))

    @cached_property
    def horizon_outcomes(self) -> tuple[Floats, Floats]:
        """For each row, whether its event occurred by `horizon`, and its weight."""
        assert self.sample and self.horizon is not None
        sample = self.sample.get_rows()
        assert sample.endpoints is not None
        return compute_horizon_status(sample.endpoints, sample.counts, self.horizon)

    def with_fold_selector(
        self,
        sample: SampleSummary,
        models: Sequence[Formula | FittedModel],
        get_full_fit: Callable[[], FittedModel],
    ) -> Self:
        """Return these options with a `FoldSelector` for the arguments, unless one is set."""
        if self.fold_selector is not None:
            return self
        selector = FoldSelector(sample, models, get_full_fit, self.seed, self.requires_whole_groups)
        return replace(self, fold_selector=selector)

    @property
    def fold_choice(self) -> FoldChoice:
        """`cv` as given, or the default for these data, which may require a fit and its checks."""
        if isinstance(self.cv, DefaultFolds) and self.fold_selector is not None:
            return self.fold_selector.choice
        return FoldChoice(self.cv)

    def get_fold_notes(self, criteria: Iterable[Criterion]) -> tuple[str, ...]:
        """Return the notes on the default folds, if any of `criteria` uses folds."""
        return self.fold_choice.notes if any(c.uses_folds for c in criteria) else ()

    @cached_property
    def splits(self) -> list[Split] | None:
        """The folds that all models share, or None for leave-one-out."""
        assert self.sample is not None
        scheme = self.fold_choice.scheme
        if (key := (self.sample, repr(scheme), self.seed, self.nested)) not in self.split_cache:
            rows = self.sample.get_rows()
            self.split_cache[key] = build_splits(scheme, rows, self.seed, self.nested)
        return self.split_cache[key]

    @cached_property
    def has_uniform_coverage(self) -> bool:
        """Whether each fold trains on all other rows and every row is held out equally often."""
        assert self.sample is not None
        return self.splits is None or has_uniform_coverage(self.splits, self.sample.get_rows())

    @cached_property
    def has_split_units(self) -> bool:
        """Whether the folds separate the rows of a unit."""
        assert self.sample is not None
        return self.splits is not None and has_split_units(self.sample.get_rows(), self.splits)

    def bind_sample(self, sample: SampleSummary, get_full_fit: Callable[[], FittedModel]) -> Self:
        """Bind these options to `sample`, estimating ĉ from the full model if it is required."""
        if not self.nested:
            check_horizon(self.horizon, sample, self.criteria)
        sample.table.retain_columns(get_fold_columns(self.cv))
        if not self.is_quasi or self.chat_estimated:
            return replace(self, sample=sample)
        chat = _resolve_chat(get_full_fit(), self.chat)
        return replace(self, sample=sample, chat=chat, chat_estimated=self.chat is None)

    def adjust_for_small_sample(self, n: int, full_k: float, notes: list[str]) -> Self:
        """Replace a default AICc by AIC if `n` is too small for the full model.

        Counts with many trials can be informative even in few rows.
        """
        if not self.is_default_criterion or n - full_k - self.is_quasi - 1 > 0:
            return self
        criterion = _UNCORRECTED_CRITERIA.get(self.criterion, self.criterion)
        notes.append(
            f"With {format_count(n, 'row')} the largest model has no {self.criterion}, so "
            f"{criterion} ranks."
        )
        return replace(self, criterion=criterion)

    def adjust_for_overdispersion(self, full_fit: FittedModel, notes: list[str]) -> Self:
        """Use the default criterion's quasi-likelihood form if `full_fit` is overdispersed."""
        if not (full_fit.supports_quasi_likelihood and full_fit.is_overdispersed):
            return self
        quasi_criterion = QAIC if self.criterion == AIC else QAICC
        quasi_options = replace(self.unbind_sample(), criterion=quasi_criterion)
        if quasi_options.criterion == QAIC:
            return quasi_options
        return quasi_options.adjust_for_small_sample(full_fit.sample.n, full_fit.k, notes)

    def unbind_sample(self) -> Self:
        """Return these options without the state that depends on the sample."""
        chat = None if self.chat_estimated else self.chat
        return replace(
            self, sample=None, chat=chat, chat_estimated=False, excluded_rows=None, split_cache={}
        )


def require_quasi_family(fit: FittedModel) -> None:
    """Raise InputError unless a c-hat can apply to the family of `fit`."""
    if fit.measure == "density" and not fit.supports_quasi_likelihood:
        raise InputError(
            "qaic, qaicc and chat are for counts, and for the gamma, inverse_gaussian and tweedie "
            "families. This model estimates its own variance."
        )


def check_chat(chat: float | None) -> None:
    """Raise InputError unless `chat` is None or a positive number."""
    if chat is not None and not 0 < check_non_negative("chat", chat) < np.inf:
        raise InputError(f"chat must be a positive number, not {chat!r}.")


def _resolve_chat(full_fit: FittedModel, user_chat: float | None) -> float:
    require_quasi_family(full_fit)
    chat = full_fit.estimate_overdispersion() if user_chat is None else user_chat
    if np.isnan(chat):
        raise InputError(
            "The overdispersion cannot be estimated here. That takes a Poisson, gamma, "
            "inverse_gaussian or tweedie model, or a binomial one with several trials a row (0/1 "
            "data cannot show it), whose largest model leaves residual degrees of freedom. Give "
            "chat, or rank by aicc."
        )
    return float(chat)
