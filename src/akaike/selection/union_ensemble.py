"""Weighted sums over several variants, each of which sums over its own models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self
from weakref import proxy

import numpy as np

from akaike.core.fit import FittedModel
from akaike.formula.formula import PART_NAMES
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.search.estimates import FitEstimator
from akaike.search.problem import SubsetProblem
from akaike.search.sampling import estimate_total_weights
from akaike.search.space import NO_TERM, to_membership
from akaike.search.top_k import ScoredModels, encode_flags
from akaike.selection.ensemble import MIN_VARIANT_WEIGHT, LikelihoodBound
from akaike.selection.model_average import NEGLIGIBLE_WEIGHT, BatchSum
from akaike.selection.search_limits import TruncatedEnsemble
from akaike.selection.union_estimates import UnionEstimator
from akaike.selection.variant import (
    SearchVariant,
    concatenate_models,
    concatenate_scored,
    split_by_variant,
)
from akaike.selection.weighted_sums import SubsetEnsemble


def _select_variant_rows(variant: SearchVariant, scored: ScoredModels) -> ScoredModels:
    variant_scored = scored.take(variant.match_models(scored.models))
    return variant_scored._replace(models=variant.to_local(variant_scored.models))


@dataclass(eq=False)
class _VariantEnsemble(SubsetEnsemble):
    """The models of one variant, weighted relative to the best model of all variants."""

    #: A weak proxy, because a reference cycle would keep the data alive after the ranking.
    parent: UnionEnsemble
    variant: SearchVariant

    @property
    def best_value(self) -> float:
        return self.parent.best_value

    def _get_listed_models(self) -> ScoredModels | None:
        if self.limits.within == np.inf:
            return super()._get_listed_models()
        return _select_variant_rows(self.variant, self.parent.get_models_within())

    def check_failed_fits(self, failed: ScoredModels) -> None:
        self.parent.check_failed_fits(failed._replace(models=self.variant.to_global(failed.models)))

    @cached_property
    def _draw_scales(self) -> Floats:
        """Per chain group, the factor that scales draw counts to the variant's total weight."""
        totals = estimate_total_weights(self.problem, self.space, self._draws, self.best_value)
        return np.asarray(totals / [counts.sum() for _, counts in self._draws])

    def _sum_over_sample(self, sum_batch: BatchSum, models_per_batch: int) -> list[Floats]:
        parts = super()._sum_over_sample(sum_batch, models_per_batch)
        self.parent.is_sampled = True
        return [part * scale for part, scale in zip(parts, self._draw_scales, strict=True)]


@dataclass(eq=False)
class UnionEnsemble(TruncatedEnsemble):
    variants: Sequence[SearchVariant]
    _member_cache: dict[SearchVariant, _VariantEnsemble] = field(default_factory=dict, init=False)

    def __copy__(self) -> Self:
        """Return a copy that shares the members and `_choice_shares`, computing them first."""
        _ = self._choice_shares, self._members
        view = object.__new__(type(self))
        vars(view).update(vars(self))
        return view

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_member_cache": {}}

    def _get_member(self, variant: SearchVariant) -> _VariantEnsemble:
        if variant not in self._member_cache:
            scored, subsets = self.scored, variant.subsets
            if not variant.match_models(scored.models).any():
                # Its failed fits are checked during summation, because the check needs this member.
                scored = variant.run_search(self.limits.with_top(1)).raise_if_interrupted().scored
            variant_scored = _select_variant_rows(variant, scored)
            base_args = variant_scored, subsets.scoring, self.n, self.notes, self.limits
            search_args = subsets.run_search, subsets.choice_labels, subsets.problem, subsets.space
            self._member_cache[variant] = _VariantEnsemble(
                *base_args, *search_args, proxy(self), variant
            )
        return self._member_cache[variant]

    @property
    def _members(self) -> list[_VariantEnsemble]:
        """The ensembles of the variants that have a model to average over."""
        eligible_models = None if self.limits.within == np.inf else self.get_models_within().models
        eligible_models = eligible_models if self.weighting is None else self.scored.models
        members = (
            self._get_member(v)
            for v in self.variants
            if eligible_models is None or v.match_models(eligible_models).any()
        )
        return [member for member in members if not np.isnan(member.scored.value[0])]

    def _compute_criterion_sums(
        self, sum_batch: BatchSum, value_count: int, include_negligible: bool
    ) -> list[Floats]:
        shape = sum_batch(self.scored.models[:1], np.ones(1)).shape

        def sum_member(member: _VariantEnsemble) -> Floats:
            """Return, for each group of chains, the sums followed by the total weight."""

            def sum_local_batch(models: Ints, weights: Floats) -> Floats:
                return np.append(
                    sum_batch(member.variant.to_global(models), weights), weights.sum()
                )

            return np.array(member.compute_sums(sum_local_batch, value_count, include_negligible))

        sums_by_variant = {
            m.variant: sum_member(m) for m in self._members if m.has_weight(include_negligible)
        }
        totals = [
            sums_by_variant[v][:, -1].mean() if v in sums_by_variant else 0.0 for v in self.variants
        ]
        self._variant_shares = np.array(totals) / sum(totals)
        return [part[:-1].reshape(shape) for part in np.asarray(sum(sums_by_variant.values()))]

    def get_fit(self, model: Ints) -> FittedModel:
        ((variant, _, local_models),) = split_by_variant(self.variants, model[None])
        return variant.subsets.problem.fit(sorted(local_models[local_models != NO_TERM].tolist()))

    def _iter_likelihood_bounds(self, models: Ints) -> Iterator[LikelihoodBound]:
        for variant, rows, local_models in split_by_variant(self.variants, models):
            for likelihood_bound in self._get_member(variant)._iter_likelihood_bounds(local_models):
                loglik, k = np.full(len(models), np.inf), np.zeros(len(models))
                loglik[rows], k[rows] = likelihood_bound
                yield loglik, k

    def get_representative_fits(self) -> list[FittedModel]:
        return [fit for member in self._members for fit in member.get_representative_fits()]

    def get_coefficient_name_lists(self) -> list[Sequence[str]]:
        return [names for member in self._members for names in member.get_coefficient_name_lists()]

    @property
    def predictors(self) -> list[str]:
        formulas = (variant.subsets.problem.formula for variant in self.variants)
        return list(dict.fromkeys(name for formula in formulas for name in formula.predictors))

    def get_estimator(self) -> FitEstimator:
        variants = [member.variant for member in self._members]
        return UnionEstimator(
            self.get_fit,
            self.variants,
            variants,
            lambda variant: self._get_member(variant).coefficient_names,
        )

    def find_incomparable_coefficients(self, names: Sequence[str], full: bool) -> list[str]:
        """Return the intercepts of omitted parts, and dispersion terms across families.

        Omitting a part does not set its intercept to 0, and each family has its own dispersion.
        """
        variant_parts = [(m.variant.family, m.problem.formula.parts) for m in self._members]
        omitted_parts = {
            part
            for part in PART_NAMES
            if full and any(part not in parts for _, parts in variant_parts)
        }
        incomparable_names = {f"{part}(Intercept)" for part in omitted_parts}
        if len({family for family, parts in variant_parts if full or "dispersion" in parts}) > 1:
            incomparable_names |= {name for name in names if name.startswith("dispersion(")}
        return [name for name in names if name in incomparable_names]

    def split_by_problem(self, models: Ints) -> Iterator[tuple[SubsetProblem, Ints, Ints]]:
        for variant, rows, local_models in split_by_variant(self.variants, models):
            yield variant.subsets.problem, rows, local_models

    def get_covering_fits(self) -> list[FittedModel]:
        return [member.get_full_fit() for member in self._members]

    @cached_property
    def _choice_shares(self) -> Floats:
        return self.compute_weight_shares(self.get_term_mask, len(self.choice_labels))

    def _iter_interval_members(self) -> Iterator[tuple[_VariantEnsemble, Ints]]:
        """Yield the members that determine `valid` intervals, with their excluded terms."""
        min_share = MIN_VARIANT_WEIGHT * self.excludes_minor_variants
        shares, markers = self._choice_shares, np.array([v.markers for v in self.variants])
        for member in self._members:
            variant, excluded_terms, is_major = member.variant, [*self.excluded_terms], True
            for position, marker in enumerate(variant.markers.tolist()):
                if variant.implied_marker is not None and position == variant.implied_marker[0]:
                    # This variant also includes the models without the part.
                    excluded_terms += variant.implied_marker[1] * bool(shares[marker] < min_share)
                elif marker != NO_TERM:
                    is_major &= bool(shares[marker] >= min_share)
                elif not any(
                    v.implied_marker and v.implied_marker[0] == position for v in self.variants
                ):
                    present_markers = np.setdiff1d(markers[:, position], [NO_TERM])
                    absent_share = 1 - shares[present_markers].sum()
                    is_major &= bool(absent_share >= min_share or not min_share)
            if is_major:
                yield member, np.flatnonzero(np.isin(variant.term_indices, excluded_terms))

    def get_interval_representatives(self) -> list[FittedModel]:
        return [
            fit for m, _ in self._iter_interval_members() for fit in m.get_representative_fits()
        ]

    def get_full_fit(self) -> FittedModel | None:
        fits = [m.fit_full_model_without(terms) for m, terms in self._iter_interval_members()]
        full_fit = max(fits, key=lambda fit: fit.k)
        nests_all = all(fit is full_fit or fit.is_nested_in(full_fit) for fit in fits)
        return full_fit if nests_all else None

    def get_top_models(self) -> tuple[ScoredModels, float]:
        """Return the best models plus each variant's full model, which nests its others."""
        model_count = sum(variant.subsets.space.size_upper_bound for variant in self.variants)
        top_scored, full_models = self._get_top_models(model_count), []
        is_included = np.zeros(len(top_scored.value), dtype=bool)
        for member, excluded_terms in self._iter_interval_members():
            variant = member.variant
            term_mask = self.get_term_mask(top_scored.models)
            has_excluded = term_mask[:, variant.term_indices[excluded_terms]].any(axis=1)
            is_included |= variant.match_models(top_scored.models) & ~has_excluded
            if (fit := member.fit_full_model_without(excluded_terms)).is_usable:
                terms = np.array([member.list_terms_without(excluded_terms)], np.intp)
                columns = (np.array([x]) for x in (np.nan, fit.loglik, fit.k, encode_flags(())))
                full_models.append(ScoredModels(variant.to_global(terms), *columns))
        included = top_scored.take(is_included & ~np.isnan(top_scored.value))
        return concatenate_scored([included, *full_models]), min(model_count, 1e200)

    def find_covering_models(self, top_models: Ints) -> Ints:
        members = [member for member, _ in self._iter_interval_members()]
        local_batches = (
            m.variant.to_local(top_models[m.variant.match_models(top_models)]) for m in members
        )
        return concatenate_models(
            [
                m.variant.to_global(m.find_covering_models(local_models))
                for m, local_models in zip(members, local_batches, strict=True)
            ]
        )

    def find_maximal(self, models: Ints) -> Bools:
        is_maximal = np.zeros(len(models), dtype=bool)
        for variant, rows, local_models in split_by_variant(self.variants, models):
            # Where one model contains all the others, it is the only maximal one.
            term_mask = to_membership(local_models, len(variant.term_indices))
            contains_all = (term_mask == term_mask.any(axis=0)).all(axis=1)
            is_maximal[rows] = (
                contains_all
                if contains_all.any()
                else self._get_member(variant).find_maximal(local_models)
            )
        return is_maximal

    def count_models_by_term(self) -> list[int | None]:
        if self.limits.within < np.inf:
            return list(self.get_term_mask(self.get_models_within().models).sum(axis=0))
        counts_by_choice: list[list[int | None]] = [[] for _ in self.choice_labels]
        for variant in self.variants:
            term_counts = self._get_member(variant).count_models_by_term()
            for index, count in zip(variant.term_indices, term_counts, strict=True):
                counts_by_choice[index].append(count)
            for marker, count in variant.iter_marker_counts():
                counts_by_choice[marker].append(count)
        return [
            None if None in choice_counts else sum(filter(None, choice_counts))
            for choice_counts in counts_by_choice
        ]

    def compute_null_importance(self) -> Floats:
        """Average the variants' null importances by the shares from `compute_sums`.

        The result is NaN for a family or an optional part.
        """
        shares = np.where(self._variant_shares < NEGLIGIBLE_WEIGHT, 0.0, self._variant_shares)
        importances = np.full(len(self.choice_labels), np.nan)
        importances[np.concatenate([variant.term_indices for variant in self.variants])] = 0.0
        for variant, share in zip(self.variants, shares / shares.sum(), strict=True):
            if share:
                variant_importances = self._get_member(variant).compute_null_importance()
                importances[variant.term_indices] += share * variant_importances
        return importances
