"""Weighted sums over a search's models: exact, or sampled if the space is too large."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from math import log

import numpy as np

from akaike.core.fit import FittedModel
from akaike.formula.coefficient_aliases import build_alias_map
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import add_notes
from akaike.runtime.parallel import map_on_threads
from akaike.runtime.progress import Progress
from akaike.search.enumeration import ModelEnumerator
from akaike.search.estimates import FitEstimator
from akaike.search.incremental_qr import sort_by_shared_prefix
from akaike.search.jobs import compute_batch_size
from akaike.search.problem import SubsetProblem
from akaike.search.sampling import CHAIN_GROUP_COUNT, compute_sampling_cost, sample_models
from akaike.search.separation import is_completely_separated
from akaike.search.space import ModelSpace, mask_to_terms, pack_models, unpack_models
from akaike.search.top_k import ScoredModels, encode_flags
from akaike.selection import null_importance
from akaike.selection.ensemble import LikelihoodBound
from akaike.selection.model_average import BatchSum, compute_weights, get_models_per_batch
from akaike.selection.search_limits import MAX_LISTED_MODELS, TruncatedEnsemble

# Compared with the problem's cost estimate, so that the choice is machine-independent.
_MAX_ENUMERATION_SECONDS = 15.0
_ENUMERATED_PER_SAMPLED = 2
# The maximum share of the weight that a sum may skip.
_MAX_SKIPPED_WEIGHT = 1e-9


@dataclass(eq=False)
class SubsetEnsemble(TruncatedEnsemble):
    """An ensemble of a formula's sub-models, each a row of term indices."""

    problem: SubsetProblem
    space: ModelSpace

    @property
    def predictors(self) -> list[str]:
        return list(self.problem.formula.predictors)

    @property
    def _max_delta(self) -> float:
        """The delta beyond which the total weight share is below `_MAX_SKIPPED_WEIGHT`."""
        return 2 * (log(self.space.size or self.space.size_upper_bound) - log(_MAX_SKIPPED_WEIGHT))

    def _get_listed_models(self) -> ScoredModels | None:
        """Return the models to sum over, or None if they are too many to store."""
        if len(self.scored.value) == self.space.size:
            return self.scored
        return None if self.limits.within == np.inf else self.get_models_within()

    def _prune_space(self) -> ModelSpace:
        """Return the space without the terms whose penalty alone exceeds `_max_delta`."""
        space, free_terms = self.space, mask_to_terms(self.space.free)
        if free_terms and self._full_fit.is_usable:
            single_term_models = pack_models([[term] for term in free_terms], 1)
            likelihood_bound = next(self._iter_likelihood_bounds(single_term_models))
            score_bounds = self._compute_score_bounds(likelihood_bound)
            for term in np.array(free_terms)[score_bounds > self.best_value + self._max_delta]:
                space = space.without_term(int(term))
        return space

    def _sum_in_shared_order(
        self, sum_batch: BatchSum, models: Ints, weights: Floats, models_per_batch: int
    ) -> Floats:
        models, order = sort_by_shared_prefix(models[weights > 0])
        return self._sum_batches(sum_batch, models, weights[weights > 0][order], models_per_batch)

    def _compute_weights(self, values: Floats, include_negligible: bool) -> Floats:
        best_value = self.best_value
        return np.where(
            include_negligible | (values < best_value + self._max_delta),
            compute_weights(values, best_value),
            0.0,
        )

    def has_weight(self, include_negligible: bool) -> bool:
        return bool(self._compute_weights(self.scored.value[:1], include_negligible)[0] > 0)

    def _iter_batch_groups(self, space: ModelSpace, models_per_batch: int) -> Iterator[list[Ints]]:
        """Yield groups of batches to distribute among threads.

        With separation, small models come first, so that fits of larger models can be skipped.
        """
        spaces = [space]
        if is_completely_separated(self.scored).any():
            sizes = range(max(space.min_terms, space.forced.bit_count()), space.max_terms + 1)
            spaces = [
                replace(space, min_terms=term_count, max_terms=term_count) for term_count in sizes
            ]
        for subspace in spaces:
            batches = ModelEnumerator(subspace).iter_batches(models_per_batch)
            while group := list(islice(batches, 16)):
                yield group

    def _sum_over_space(
        self,
        space: ModelSpace,
        sum_batch: BatchSum,
        models_per_batch: int,
        include_negligible: bool,
    ) -> Floats:
        workers = self.scoring.workers

        def process_batch(models: Ints) -> tuple[Floats, ScoredModels]:
            scored = self.problem.rescore(models)
            weights = self._compute_weights(scored.value, include_negligible)
            flagged = scored.take(scored.flags != 0)
            return sum_batch(models[weights > 0], weights[weights > 0]), flagged

        sums, done_count, failed = np.zeros(()), 0, []
        with Progress("Summing over models", workers.progress) as bar:
            for group in self._iter_batch_groups(space, models_per_batch):
                results = map_on_threads(process_batch, group, workers)
                sums = sums + np.sum([batch_sums for batch_sums, _ in results], axis=0)
                flagged = ScoredModels.concatenate([batch_flagged for _, batch_flagged in results])
                self.problem.update_from_scores(flagged)
                failed_scored = flagged.take(flagged.failed)
                failed_models = pack_models(unpack_models(failed_scored.models), len(space))
                failed.append(failed_scored._replace(models=failed_models))
                done_count += sum(map(len, group))
                bar.update(done_count / space.estimated_size)
        self.check_failed_fits(ScoredModels.concatenate(failed))
        return sums

    @cached_property
    def _draws(self) -> list[tuple[Ints, Floats]]:
        initial_weights = compute_weights(self.scored.value, self.scored.value[0])
        return sample_models(self.problem, self.space, self.scored.models, initial_weights)

    def _sum_over_sample(self, sum_batch: BatchSum, models_per_batch: int) -> list[Floats]:
        draws = self._draws
        self.is_sampled = True
        add_notes(
            self.notes,
            "The space is too large to sum over, so importances and averages come from models "
            f"sampled by their weights; mc_se is the Monte Carlo error, from {CHAIN_GROUP_COUNT} "
            "independent groups of chains.",
        )
        return [
            self._sum_in_shared_order(sum_batch, models, draw_counts, models_per_batch)
            for models, draw_counts in draws
        ]

    def _compute_criterion_sums(
        self, sum_batch: BatchSum, value_count: int, include_negligible: bool
    ) -> list[Floats]:
        problem, model_count = self.problem, self.space.estimated_size
        model_seconds = problem.estimate_seconds_per_model()
        # Each batch has a fixed overhead that grows with the number of design columns.
        models_per_batch = max(
            compute_batch_size(problem, model_seconds), int(self._term_widths.sum()) // 4
        )
        models_per_batch = min(models_per_batch, get_models_per_batch(value_count))
        if (listed := self._get_listed_models()) is not None:
            weights = self._compute_weights(listed.value, include_negligible)
            return [self._sum_in_shared_order(sum_batch, listed.models, weights, models_per_batch)]
        has_fast_summation = problem.has_fast_summation and model_count <= MAX_LISTED_MODELS
        is_fast = has_fast_summation or model_count * model_seconds <= _MAX_ENUMERATION_SECONDS
        if is_fast or (include_negligible and model_count <= compute_sampling_cost(self.space)):
            return [
                self._sum_over_space(self.space, sum_batch, models_per_batch, include_negligible)
            ]
        # Consecutive enumerated models share most of their computation; sampled models do not.
        space = self._prune_space()
        if space.estimated_size <= _ENUMERATED_PER_SAMPLED * compute_sampling_cost(self.space):
            return [self._sum_over_space(space, sum_batch, models_per_batch, include_negligible)]
        return self._sum_over_sample(sum_batch, models_per_batch)

    def get_fit(self, model: Ints) -> FittedModel:
        return self.problem.fit(sorted(unpack_models(model[None])[0]))

    def split_by_problem(self, models: Ints) -> Iterator[tuple[SubsetProblem, Ints, Ints]]:
        yield self.problem, np.arange(len(models)), models

    def _iter_likelihood_bounds(self, models: Ints) -> Iterator[LikelihoodBound]:
        """Yield bounds from the full model, then from it without each best-model term."""
        term_mask, widths = self.get_term_mask(models), self._term_widths
        for term in [None, *unpack_models(self.scored.models[:1])[0]]:
            retained = np.ones(len(self.space), dtype=bool)
            if term is not None:
                retained[mask_to_terms(1 << term | self.space.dependants[term])] = False
            if not (is_nested := ~term_mask[:, ~retained].any(axis=1)).any():
                continue
            fit = self._full_fit if term is None else self.get_fit(np.flatnonzero(retained))
            if fit.is_usable:
                k = np.maximum(fit.k - (retained & ~term_mask) @ widths, 0)
                yield np.where(is_nested, fit.loglik, np.inf), k * is_nested

    def get_representative_fits(self) -> list[FittedModel]:
        return [self.get_fit(self.scored.models[0])]

    @cached_property
    def coefficient_names(self) -> list[str]:
        full_model_names = (
            self._full_fit.get_identified_estimates()[0] if self._full_fit.is_usable else []
        )
        names = self.problem.get_coefficient_names()
        if self.problem.formula.lower_degrees:  # Name each column by the degree as written.
            aliases = build_alias_map([self._full_fit.design_names or (), names], self.predictors)
            names = [aliases[name] for name in names]
        return list(dict.fromkeys([*names, *full_model_names]))

    def get_coefficient_name_lists(self) -> list[Sequence[str]]:
        return [self.coefficient_names]

    def get_estimator(self) -> FitEstimator:
        return self.problem.get_estimator()

    @cached_property
    def _full_fit(self) -> FittedModel:
        return self.problem.fit_full_model()

    def list_terms_without(self, excluded_terms: Iterable[int]) -> list[int]:
        """Return the terms of the largest model that has none of `excluded_terms`."""
        removed = {
            t
            for term in excluded_terms
            for t in (term, *mask_to_terms(self.space.dependants[term]))
        }
        return [term for term in range(len(self.space)) if term not in removed]

    def fit_full_model_without(self, excluded_terms: Collection[int]) -> FittedModel:
        if not len(excluded_terms):
            return self._full_fit
        return self.problem.fit(self.list_terms_without(excluded_terms))

    def get_full_fit(self) -> FittedModel:
        return self.fit_full_model_without(self.excluded_terms)

    def get_covering_fits(self) -> list[FittedModel]:
        return [self._full_fit]

    @property
    def full_model(self) -> Ints | None:
        all_terms = range(len(self.space))
        return pack_models([all_terms], len(all_terms)) if self._full_fit.is_usable else None

    def get_top_models(self) -> tuple[ScoredModels, float]:
        scored = self._get_top_models(self.space.estimated_size)
        is_included = ~np.isnan(scored.value) & self._lacks_excluded_terms(scored.models)
        return scored.take(is_included), self.space.estimated_size

    def find_covering_models(self, top_models: Ints) -> Ints:
        """Return the best model plus each term that is absent from `top_models`."""
        best_terms = unpack_models(self.scored.models[:1])[0]
        prerequisites = self.space.prerequisites
        absent_terms = np.flatnonzero(~self.get_term_mask(top_models).any(axis=0)).tolist()
        extended_models = [
            [
                *best_terms,
                *(t for t in mask_to_terms(prerequisites[term] | 1 << term) if t not in best_terms),
            ]
            for term in absent_terms
        ]
        return pack_models(extended_models, max(map(len, extended_models), default=0))

    def find_maximal(self, models: Ints) -> Bools:
        term_sets = [frozenset(terms) for terms in unpack_models(models)]
        reduced_sets = {terms - {term} for terms in term_sets for term in terms}
        return np.array([terms not in reduced_sets for terms in term_sets], dtype=bool)

    @property
    def _term_widths(self) -> Floats:
        return np.array([self.problem.get_term_width(term) for term in range(len(self.space))])

    def count_models_by_term(self) -> list[int | None]:
        if (listed := self._get_listed_models()) is not None:
            return list(self.get_term_mask(listed.models).sum(axis=0))
        spaces = map(self.space.with_term, range(len(self.space)))
        return [
            0 if subspace is None else None if self.space.size is None else subspace.size
            for subspace in spaces
        ]

    def _compute_addition_effects(self) -> tuple[Floats, Floats]:
        """Compute the criterion gain and increase in k of each term, near the best model."""
        space, best_terms = self.space, set(unpack_models(self.scored.models[:1])[0])
        pairs = []
        for term in range(len(space)):
            prerequisites = set(mask_to_terms(space.prerequisites[term]))
            base_terms = (best_terms | prerequisites) - set(mask_to_terms(space.dependants[term]))
            pairs += [sorted(base_terms - {term}), sorted(base_terms | {term})]
        models, order = sort_by_shared_prefix(pack_models(pairs, max(map(len, pairs))))
        scored = self.problem.score(models, self.scoring.criterion).take(np.argsort(order))
        return scored.value[::2] - scored.value[1::2], scored.k[1::2] - scored.k[::2]

    def compute_null_importance(self) -> Floats:
        space = self.space
        widths = self._term_widths
        get_addition_effects = cache(self._compute_addition_effects)
        # A term that is aliased in the best model ties with it, so it appears in any table that
        # has two rows.
        flags = self.scored.flags
        if len(space) and (len(flags) == 1 or (flags & encode_flags(["aliased"])).any()):
            k_increases = get_addition_effects()[1]
            widths = np.where(k_increases >= 0, np.fmin(widths, k_increases), widths)
        penalties = self._compute_term_penalties(widths)
        if space.size == 1 << space.free.bit_count():
            importances = null_importance.compute_unconstrained(widths, penalties)
            importances[mask_to_terms(~space.free & ((1 << len(space)) - 1))] = 0.0
            importances[mask_to_terms(space.forced)] = 1.0
            return importances
        superterms = [mask_to_terms(bits) for bits in space.dependants]
        log_odds = np.where(np.isfinite(gains := get_addition_effects()[0]), gains, -penalties) / 2
        terms = null_importance.TermOdds(widths, penalties, log_odds, superterms)
        if space.estimated_size * len(space) <= null_importance.MAX_ENUMERATED_CELLS:
            return null_importance.compute_by_enumeration(
                self.get_term_mask(ModelEnumerator(space).next_batch(space.estimated_size)), terms
            )
        return null_importance.compute_by_sampling(
            space, self.get_term_mask(self.scored.models[:1])[0], terms
        )
