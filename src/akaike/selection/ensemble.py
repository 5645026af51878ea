"""The weighted models of a ranking, over which importances and averages are summed."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Self

import numpy as np

from akaike.core.fit import FittedModel
from akaike.formula.coefficient_names import TermColumns
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import InputError, add_notes, format_count
from akaike.search.estimates import FitEstimator
from akaike.search.problem import SubsetProblem
from akaike.search.top_k import ScoredModels
from akaike.selection import null_importance
from akaike.selection.model_average import NEGLIGIBLE_WEIGHT, ModelAverage, compute_weights

#: A family or optional part below this share of the weight does not affect `valid` intervals.
MIN_VARIANT_WEIGHT = 0.01
#: Per model, an upper bound on the log-likelihood and a lower bound on k.
LikelihoodBound = tuple[Floats, Floats]
# The penalty assigned to a term that leaves too few rows for AICc.
_PROHIBITIVE_PENALTY = 1e4


@dataclass(eq=False)
class Ensemble(ModelAverage[FittedModel]):
    #: The terms that `get_full_fit` and `get_top_models` omit, as indices into `labels`.
    excluded_terms: tuple[int, ...] = field(default=(), init=False)
    #: Whether those methods also omit the families and parts below `MIN_VARIANT_WEIGHT`.
    excludes_minor_variants: bool = field(default=True, init=False)

    def with_exclusions(self, excluded_terms: Iterable[int], excludes_minor_variants: bool) -> Self:
        """Return a view with different exclusions and the same sums and weights."""
        view = copy(self)
        view.excluded_terms = tuple(excluded_terms)
        view.excludes_minor_variants = excludes_minor_variants
        return view

    def compute_weight_shares(
        self, indicators: Callable[[Ints], Bools], column_count: int
    ) -> Floats:
        """Compute, for each column of `indicators`, the weight share of the flagged models."""

        def sum_batch(models: Ints, weights: Floats) -> Floats:
            return np.append(weights @ indicators(models), weights.sum())

        sums = np.sum(self.compute_sums(sum_batch, column_count, include_negligible=False), axis=0)
        return np.asarray(sums[:-1] / sums[-1])

    def _lacks_excluded_terms(self, models: Ints) -> Bools:
        if not self.excluded_terms:
            return np.ones(len(models), dtype=bool)
        return np.asarray(~self.get_term_mask(models)[:, self.excluded_terms].any(axis=1))

    @cached_property
    def error_inflation(self) -> float:
        """The variance multiplier, from `chat` or the full model of the best family."""
        best_fit, chat = self.get_fit(self.scored.models[0]).selected_fit, self.scoring.chat
        if chat is not None or not best_fit.supports_quasi_likelihood or best_fit.sample.is_binary:
            return best_fit.get_error_inflation(chat)
        related_fits = (*self.get_covering_fits(), *self.get_representative_fits())
        estimable_fits = [
            fit
            for fit in related_fits
            if fit.family_name == best_fit.family_name
            and not np.isnan(fit.estimate_overdispersion())
        ]
        return max([best_fit, *estimable_fits], key=lambda fit: fit.k).get_error_inflation(None)

    @cached_property
    def overdispersion_df(self) -> float:
        """The degrees of freedom of `error_inflation`: the minimum over the covering fits."""
        return min(fit.overdispersion_df for fit in self.get_covering_fits())

    def _compute_score_bounds(self, likelihood_bound: LikelihoodBound) -> Floats:
        """Compute a lower bound on each model's score from `likelihood_bound`.

        The held-out log-likelihood does not exceed the training log-likelihood.
        """
        (loglik, k), criterion = likelihood_bound, self.scoring.criterion
        # A saturated fit has no log-likelihood, so it provides no bound.
        loglik = np.where(np.isnan(loglik), np.inf, loglik)
        if criterion.is_leave_one_out and not self.scoring.excluded_rows:
            return -2 * loglik
        return criterion.compute_lower_bound(loglik, k, self.n, self.scoring.chat)

    def check_failed_fits(self, failed: ScoredModels) -> None:
        """Set `has_unknown_weights`, unless larger fits prove `failed` has negligible weight."""
        if self.has_unknown_weights or not len(failed.value):
            return
        criterion, best_value = self.scoring.criterion, self.best_value
        score_bounds = np.full(len(failed.value), -np.inf)
        likelihood_bounds = () if criterion.is_loss else self._iter_likelihood_bounds(failed.models)
        for likelihood_bound in likelihood_bounds:
            score_bounds = np.maximum(score_bounds, self._compute_score_bounds(likelihood_bound))
            weight_bounds = compute_weights(np.maximum(score_bounds, best_value), best_value)
            if weight_bounds.sum() < NEGLIGIBLE_WEIGHT:
                return
        self.has_unknown_weights = True
        add_notes(
            self.notes,
            f"{format_count(len(score_bounds), 'fit')} failed, such as "
            f"{self.get_fit(failed.models[0]).name}, and "
            "may be as good as the best. So the weights hold only among the others, and "
            "importances and averages are missing. Fix or remove those models.",
        )

    def _compute_term_penalties(self, widths: Floats) -> Floats:
        """Compute the criterion's penalty for adding each term, relative to the best model."""
        criterion = self.scoring.criterion
        in_best_model = self.get_term_mask(self.scored.models[:1])[0]
        k_without = self.scored.k[0] - widths * in_best_model
        penalty_without, penalty_with = criterion.compute_penalty(
            [k_without, k_without + widths], self.n, self.scoring.chat
        )
        if criterion.has_size_penalty:
            other_counts = in_best_model.sum() - in_best_model
            candidate_count = self.scoring.candidate_term_count or len(in_best_model)
            size_penalty_with = criterion.compute_size_penalty(candidate_count, other_counts + 1)
            size_penalty_without = criterion.compute_size_penalty(candidate_count, other_counts)
            penalty_with += size_penalty_with - size_penalty_without
        return np.asarray(np.nan_to_num(penalty_with - penalty_without, nan=_PROHIBITIVE_PENALTY))

    @abstractmethod
    def _iter_likelihood_bounds(self, models: Ints) -> Iterable[LikelihoodBound]:
        """Yield bounds on `models` from larger fits; infinite where a model is not nested."""

    def get_covering_fits(self) -> Sequence[FittedModel]:
        """Return fits that together use every predictor in each of its roles."""
        return self.get_representative_fits()

    @abstractmethod
    def get_coefficient_name_lists(self) -> list[Sequence[str]]:
        """Return lists that together contain the name of every coefficient."""

    @property
    @abstractmethod
    def predictors(self) -> list[str]: ...

    def get_estimator(self) -> FitEstimator:
        return FitEstimator(self.get_fit)

    def find_incomparable_coefficients(self, names: Sequence[str], full: bool) -> list[str]:
        """Return those of `names` whose interpretation differs between models."""
        return []

    def split_by_problem(self, models: Ints) -> Iterable[tuple[SubsetProblem, Ints, Ints]]:
        """Yield (problem, row indices, models in the problem's term indices) for `models`."""
        return ()

    @property
    def full_model(self) -> Ints | None:
        """The full model as a batch of one, or None if a batch cannot represent it."""
        return None

    @property
    def has_terms(self) -> bool:
        """Whether `labels` and `get_term_mask` are available."""
        return True

    @property
    @abstractmethod
    def labels(self) -> list[str]:
        """The label of each term."""

    @abstractmethod
    def get_term_mask(self, models: Ints) -> Bools:
        """Return a boolean matrix of whether each of `models` includes each term."""

    @abstractmethod
    def count_models_by_term(self) -> Sequence[int | None]:
        """Return the number of models that include each term."""

    @abstractmethod
    def compute_null_importance(self) -> Floats:
        """Compute each term's expected importance if it and its superterms had no effect."""


def _get_terms(fit: FittedModel) -> dict[frozenset[object], TermColumns]:
    if (terms := fit.terms) is None:
        raise InputError(f"importance requires formula terms, and {fit.name} has none.")
    return terms


def _take_rows(indicators: Bools, models: Ints) -> Bools:
    return np.asarray(indicators[models[:, 0]])


@dataclass(eq=False)
class ListEnsemble(Ensemble):
    """An ensemble of listed candidates, in which a model is an index into `fits`."""

    fits: Sequence[FittedModel]

    @cached_property
    def _valid_scored(self) -> ScoredModels:
        return self.scored.take(~np.isnan(self.scored.value))

    def get_fit(self, model: Ints) -> FittedModel:
        return self.fits[int(model[0])]

    def _iter_likelihood_bounds(self, models: Ints) -> Iterator[LikelihoodBound]:
        failed_fits = [self.get_fit(model) for model in models]
        k = np.nan_to_num([fit.k for fit in failed_fits])
        for larger_fit in self.get_representative_fits():
            is_nested = [
                larger_fit.is_maximum_likelihood and fit.is_nested_in(larger_fit)
                for fit in failed_fits
            ]
            yield np.where(is_nested, larger_fit.loglik, np.inf), k

    def get_representative_fits(self) -> list[FittedModel]:
        return [self.get_fit(model) for model in self._valid_scored.models]

    def get_coefficient_name_lists(self) -> list[Sequence[str]]:
        return [fit.get_identified_estimates()[0] for fit in self.get_representative_fits()]

    @property
    def predictors(self) -> list[str]:
        return list(dict.fromkeys(name for fit in self.fits for name in fit.predictors))

    def get_top_models(self) -> tuple[ScoredModels, float]:
        models = self._valid_scored.models
        is_included = self._is_in_major_variant[models[:, 0]] | (not self.excludes_minor_variants)
        is_included &= self._lacks_excluded_terms(models)
        return self._valid_scored.take(is_included), len(self.fits)

    @cached_property
    def _is_in_major_variant(self) -> Bools:
        """Per fit, whether its family and each part choice reach `MIN_VARIANT_WEIGHT`."""
        part_keys = [
            {
                key
                for formula in fit.formulas
                for key in (*formula.parts, *(term.key for term in formula.random))
            }
            for fit in self.fits
        ]
        choices = [[fit.family_name for fit in self.fits]]
        choices += [[str(key in keys) for keys in part_keys] for key in set().union(*part_keys)]
        is_major = np.ones(len(self.fits), dtype=bool)
        for codes in (np.unique(choice, return_inverse=True)[1] for choice in choices):
            if codes.any():
                indicators = np.eye(codes.max() + 1, dtype=bool)[codes]
                shares = self.compute_weight_shares(
                    partial(_take_rows, indicators), indicators.shape[1]
                )
                is_major &= shares[codes] >= MIN_VARIANT_WEIGHT
        return is_major

    def get_interval_representatives(self) -> list[FittedModel]:
        models = self._valid_scored.models
        return [self.get_fit(model) for model in models[self._is_in_major_variant[models[:, 0]]]]

    def find_covering_models(self, top_models: Ints) -> Ints:
        return self._valid_scored.models

    def find_maximal(self, models: Ints) -> Bools:
        fits, maximal_indices = [self.get_fit(model) for model in models], list[int]()
        for i in np.argsort([-fit.k for fit in fits], kind="stable").tolist():
            if not any(fits[i].is_nested_in(fits[j]) for j in maximal_indices):
                maximal_indices.append(i)
        return np.isin(np.arange(len(fits)), maximal_indices)

    @property
    def has_terms(self) -> bool:
        return all(fit.terms is not None for fit in self.fits)

    @cached_property
    def _term_table(self) -> tuple[dict[frozenset[object], TermColumns], Bools]:
        terms_by_fit, all_terms = [], dict[frozenset[object], TermColumns]()
        for fit in self.fits:
            fit_terms = _get_terms(fit)
            terms_by_fit.append(fit_terms)
            all_terms |= {
                key: term for key, term in fit_terms.items() if key and key not in all_terms
            }
        term_mask = [[key in fit_terms for key in all_terms] for fit_terms in terms_by_fit]
        return all_terms, np.array(term_mask, dtype=bool)

    @property
    def labels(self) -> list[str]:
        return [term.label for term in self._term_table[0].values()]

    def get_term_mask(self, models: Ints) -> Bools:
        return np.asarray(self._term_table[1][models[:, 0]])

    def count_models_by_term(self) -> list[int]:
        return list(self._term_table[1].sum(axis=0))

    def compute_null_importance(self) -> Floats:
        keys, term_mask = list(self._term_table[0]), self.get_term_mask(self._valid_scored.models)
        widths = np.array([len(term.columns) for term in self._term_table[0].values()], float)
        # A term that changes neither k nor the log-likelihood of the best model is aliased in it.
        k, loglik = self._valid_scored.k, self._valid_scored.loglik
        contains_best = (term_mask >= term_mask[0]).all(1)
        ties = (k == k[0]) & np.isclose(loglik, loglik[0], 1e-10) & contains_best
        widths[term_mask[ties].any(axis=0) & ~term_mask[0]] = 0
        penalties = self._compute_term_penalties(widths)
        log_odds = null_importance.fit_log_odds(term_mask, self._valid_scored.value, -penalties / 2)
        superterms = [[j for j, other_key in enumerate(keys) if key < other_key] for key in keys]
        return null_importance.compute_by_enumeration(
            term_mask, null_importance.TermOdds(widths, penalties, log_odds, superterms)
        )
