"""The built-in criteria."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from akaike.core.fit import FittedModel
from akaike.criteria.criterion import CRITERIA, Criterion, RowLoss, Statistic, register_criterion
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import UnavailableError, check_choice
lazy from akaike.criteria.scorer import Scorer


def _require_likelihood(fit: FittedModel) -> None:
    if np.isnan(fit.loglik):
        raise UnavailableError(
            "it has no likelihood, so only held-out criteria such as cv_mse apply"
        )


class PenalisedCriterion(Criterion):
    """-2 log-likelihood plus a function of k and n. Every compiled search supports it."""

    requires = Statistic.LOGLIK
    is_bounded_by_misfit = True

    @abstractmethod
    def penalise(self, k: Floats, n: int) -> Floats:
        """Return the penalty, which must be non-negative and must not decrease with `k`."""

    def compute_penalty(self, k: ArrayLike, n: int, chat: float | None = None) -> Floats:
        # An overdispersion above 1 counts as a parameter.
        return self.penalise(np.asarray(k, dtype=np.float64) + (self.get_inflation(chat) > 1), n)

    def compute_lower_bound(self, loglik: Floats, k: Floats, n: int, chat: float | None) -> Floats:
        bound = self.compute_from_loglik(loglik, k, n, chat)
        return np.where(np.isnan(bound), np.inf, bound)

    def evaluate(self, scorer: Scorer) -> float:
        fit, chat = scorer.fit, scorer.scoring.chat
        _require_likelihood(fit)
        k, n = fit.k + fit.missing_data_penalty / self.get_inflation(chat), fit.sample.effective_n
        if np.isnan(k):
            raise UnavailableError(
                "its information is singular, so the missing-data penalty is undefined"
            )
        if np.isnan(value := float(self.compute_from_loglik(fit.loglik, k, n, chat))):
            raise UnavailableError(f"n = {n} is too few for its {k:g} parameters")
        if not self.has_size_penalty:
            return value
        if scorer.term_counts is None:
            raise UnavailableError(
                f"that takes a formula's terms, in a table that was asked for {self}"
            )
        return value + float(self.compute_size_penalty(*scorer.term_counts))


class AkaikeCriterion(PenalisedCriterion):
    def penalise(self, k: Floats, n: int) -> Floats:
        return 2 * k


class CorrectedAkaikeCriterion(PenalisedCriterion):
    def penalise(self, k: Floats, n: int) -> Floats:
        residual_df = n - k - 1
        return 2 * k + 2 * k * (k + 1) / np.where(residual_df > 0, residual_df, np.nan)


class BayesianCriterion(PenalisedCriterion):
    def penalise(self, k: Floats, n: int) -> Floats:
        return k * float(np.log(n))


class ExtendedBayesianCriterion(BayesianCriterion):
    """BIC plus 2 log C(candidate_count, term_count)."""

    has_size_penalty = True

    def without_size_penalty(self) -> Criterion:
        return BIC

    def compute_size_penalty(self, candidate_count: int, term_count: Ints | int) -> Floats:
        log_factorials = np.append(0.0, np.cumsum(np.log(np.arange(1, candidate_count + 1))))
        log_subset_count = (
            log_factorials[candidate_count]
            - log_factorials[term_count]
            - log_factorials[candidate_count - term_count]
        )
        return np.asarray(2 * log_subset_count)


class HannanQuinnCriterion(PenalisedCriterion):
    def penalise(self, k: Floats, n: int) -> Floats:
        # For n < 3 the penalty would be negative.
        return 2 * k * (float(np.log(np.log(n))) if n > 2 else np.nan)


class TakeuchiCriterion(Criterion):
    requires = Statistic.TRACE
    is_bounded_by_misfit = True

    def compute_lower_bound(self, loglik: Floats, k: Floats, n: int, chat: float | None) -> Floats:
        return -2 * loglik

    def evaluate(self, scorer: Scorer) -> float:
        _require_likelihood(scorer.fit)
        return 2 * (scorer.compute_trace() - scorer.fit.loglik)


class BootstrapCriterion(Criterion):
    requires = Statistic.BOOTSTRAP

    def evaluate(self, scorer: Scorer) -> float:
        _require_likelihood(scorer.fit)
        return 2 * (scorer.compute_bootstrap_optimism() - scorer.compute_apparent_loglik())


def compute_gcv(rss: Floats | float, rank: Floats | Ints | float, n: int) -> Floats:
    return np.asarray(rss / n / np.where(rank < n, 1 - rank / n, np.nan) ** 2)


class GeneralisedCrossValidation(Criterion):
    requires = Statistic.RSS
    is_bounded_by_misfit = True

    def evaluate(self, scorer: Scorer) -> float:
        fit = scorer.fit
        return float(compute_gcv(fit.get_rss(), fit.k + fit.missing_data_penalty - 1, fit.sample.n))

    def compute_row_scores(self, scorer: Scorer) -> Floats:
        fit = scorer.fit
        value = self.evaluate(scorer)
        return value * fit.compute_squared_residuals() * fit.sample.n / fit.get_rss()


@dataclass(frozen=True)
class CrossValidation(Criterion):
    """The loss of held-out rows, over folds or by leave-one-out."""

    statistic: Statistic

    @property
    def requires(self) -> Statistic:
        return self.statistic

    @property
    def is_bounded_by_misfit(self) -> bool:
        return self.row_loss in (RowLoss.DEVIANCE, RowLoss.SQUARED)

    def evaluate(self, scorer: Scorer) -> float:
        return scorer.compute_held_out_value(self)

    def compute_row_scores(self, scorer: Scorer) -> Floats:
        return scorer.compute_held_out_row_scores(self)


_CROSS_VALIDATIONS: dict[tuple[Statistic, RowLoss], Criterion] = {}


def _register_cross_validation(name: str, statistic: Statistic, row_loss: RowLoss) -> Criterion:
    display_name = "" if row_loss is RowLoss.DEVIANCE else name
    criterion = CrossValidation(
        name, row_loss.value, statistic, row_loss=row_loss, display_name=display_name
    )
    _CROSS_VALIDATIONS[statistic, row_loss] = criterion
    return register_criterion(criterion)


def get_cross_validation(statistic: Statistic, row_loss: RowLoss) -> Criterion:
    """Return the criterion that scores `row_loss` over folds or by leave-one-out."""
    return _CROSS_VALIDATIONS[statistic, row_loss]


def normalise_name(name: object) -> object:
    """Return `name` in lower case, or unchanged if it is not a string."""
    return name.lower() if isinstance(name, str) else name


def get_criterion(name: object) -> Criterion:
    """Return the registered criterion `name`, in any letter case, or raise `InputError`."""
    return CRITERIA[check_choice("criterion", normalise_name(name), tuple(CRITERIA))]


AIC: Criterion = register_criterion(AkaikeCriterion("aic", "Akaike's information criterion"))
AICC: Criterion = register_criterion(
    CorrectedAkaikeCriterion(
        "aicc", "Akaike's information criterion corrected for small samples", display_name="AICc"
    )
)
BIC: Criterion = register_criterion(BayesianCriterion("bic", "the Bayesian information criterion"))
QAIC: Criterion = register_criterion(
    AkaikeCriterion(
        "qaic", "the quasi-likelihood form of Akaike's information criterion", is_quasi=True
    )
)
QAICC: Criterion = register_criterion(
    CorrectedAkaikeCriterion(
        "qaicc",
        "the quasi-likelihood form of Akaike's criterion, corrected for small samples",
        display_name="QAICc",
        is_quasi=True,
    )
)
register_criterion(HannanQuinnCriterion("hqic", "Hannan and Quinn's information criterion"))
register_criterion(ExtendedBayesianCriterion("ebic", "the extended Bayesian information criterion"))
TIC: Criterion = register_criterion(TakeuchiCriterion("tic", "Takeuchi's information criterion"))
EIC: Criterion = register_criterion(
    BootstrapCriterion("eic", "the bootstrap information criterion")
)
LOO = _register_cross_validation("loo", Statistic.LEAVE_ONE_OUT, RowLoss.DEVIANCE)
CV = _register_cross_validation("cv", Statistic.FOLDS, RowLoss.DEVIANCE)
register_criterion(
    GeneralisedCrossValidation("gcv", "generalised cross-validation", row_loss=RowLoss.SQUARED)
)
_register_cross_validation("loo_mse", Statistic.LEAVE_ONE_OUT, RowLoss.SQUARED)
_register_cross_validation("loo_mae", Statistic.LEAVE_ONE_OUT, RowLoss.ABSOLUTE)
_register_cross_validation("loo_loss", Statistic.LEAVE_ONE_OUT, RowLoss.CUSTOM)
CV_MSE = _register_cross_validation("cv_mse", Statistic.FOLDS, RowLoss.SQUARED)
_register_cross_validation("cv_mae", Statistic.FOLDS, RowLoss.ABSOLUTE)
_register_cross_validation("cv_loss", Statistic.FOLDS, RowLoss.CUSTOM)

#: The criteria that every table shows.
TABLE_CRITERIA = (AIC, AICC, BIC)
