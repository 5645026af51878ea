"""Generation of a methods paragraph that describes the analysis performed."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version

from akaike.core.fit import FittedModel
from akaike.criteria.criterion import Statistic
from akaike.criteria.folds import Folds
from akaike.display.missing import describe_imputation
from akaike.display.ranking_tables import describe_families, describe_model_count
from akaike.runtime.errors import format_count, format_list
from akaike.search.capped_space import get_term_limits
from akaike.search.space import mask_to_terms
from akaike.selection.candidate_set import SearchScope
from akaike.selection.ranking_result import RankingResult

_INEXACT_REASONS = {
    "failed": "Some fits in the space{} failed",
    "unproven": "The search of the space{} skipped models by fits that may be only local maxima",
    "stopped": "The search of the space{} was stopped early",
}
_CHECK_PHRASE = "was checked by its randomised quantile residuals."


def _describe_folds(ranking: RankingResult) -> str:
    splits = ranking.get_scorer(0).get_splits(ranking.criterion)
    if splits is None:
        return "leave-one-out cross-validation"
    scheme = ranking.scoring.fold_choice.scheme
    if not isinstance(scheme, Folds):
        source = f"the column {scheme}" if isinstance(scheme, str) else type(scheme).__name__
        return f"cross-validation over {format_count(len(splits), 'fold')} given by {source}"
    if scheme.time is not None:
        gap = f", leaving a gap of {format_count(scheme.gap, 'time')}" * bool(scheme.gap)
        return f"{len(splits)} folds in order of {scheme.time}, each predicted from the past{gap}"
    repeats = f", repeated {scheme.repeats} times" * (scheme.repeats > 1)
    groups = f", keeping each {scheme.groups} in one fold" * (scheme.groups is not None)
    return f"{scheme.k}-fold cross-validation{repeats}{groups} (seed {ranking.scoring.seed})"


def _describe_criterion(ranking: RankingResult) -> Iterator[str]:
    criterion, scoring = ranking.criterion, ranking.scoring
    if criterion.is_held_out:
        yield f"Models were ranked by {criterion.description} under {_describe_folds(ranking)}."
    else:
        resamples = f"; {scoring.bootstrap:,} resamples, seed {scoring.seed}"
        details = criterion.label + resamples * (criterion.requires is Statistic.BOOTSTRAP)
        yield f"Models were ranked by {criterion.description} ({details})."
    if scoring.horizon is not None and ranking.is_loss:
        yield (
            f"The predictions were of an event by time {scoring.horizon:g}, and rows were weighted "
            "by the inverse of their Kaplan–Meier chance of being uncensored."
        )
    if scoring.chat is not None:
        source = "estimated from the largest model" if scoring.chat_estimated else "set in advance"
        effect = "the log-likelihood was divided by it"
        if ranking.ensemble.error_inflation > 1:
            effect += ", and standard errors were multiplied by its square root"
        yield (
            f"The overdispersion ĉ = {scoring.chat:.3g} was {source}; "
            f"{effect if scoring.chat > 1 else 'as it is not over 1, no correction was made'}."
        )


def _describe_constraints(scope: SearchScope) -> Iterator[str]:
    space, names = scope.space, scope.formula.labels
    forced_labels = [names[term] for term in mask_to_terms(space.forced)]
    if forced := scope.formula.omit_lower_degrees(forced_labels):
        yield f"Every model held {format_list(forced, len(forced))}."
    pairs = [
        f"{names[index]} with {names[other]}"
        for index, others in enumerate(space.conflicts)
        for other in mask_to_terms(others)
        if index < other
    ]
    if pairs:
        yield f"No model held {'; '.join(pairs)}."
    counted_mask, min_terms, max_terms = get_term_limits(space)
    if min_terms or max_terms < counted_mask.bit_count():
        upper_limit = min(max_terms, counted_mask.bit_count())
        yield f"Models had from {min_terms} to {format_count(upper_limit, 'term')}."


def _describe_search(ranking: RankingResult, scope: SearchScope) -> Iterator[str]:
    formula = scope.formula
    families = describe_families(ranking)
    (full_formula,) = formula.format_submodels([tuple(formula.labels)])
    kind = f" ({families})" * bool(families)
    has_prerequisites = any(scope.space.prerequisites)
    marginality = ", in which a term enters only with those it contains" * has_prerequisites
    size = "" if ranking.n_models is None else f" ({describe_model_count(ranking)})"
    yield f"We considered the sub-models of {full_formula}{kind}{marginality}."
    if optional := scope.optional:
        yield f"Models were tried with and without {format_list(optional, len(optional))}."
    yield from _describe_constraints(scope)
    if ranking.exact:
        yield f"An exact search covered the whole space{size}."
    else:
        reason = _INEXACT_REASONS[ranking.inexact_reason].format(size)
        yield f"{reason}, so the ranking is not proven."


def _describe_estimator(fits: Sequence[FittedModel]) -> str:
    partial = " partial" * all(fit.measure == "partial" for fit in fits)
    return f" by maximum{partial} likelihood" * all(fit.is_native for fit in fits)


def _describe_fitting(ranking: RankingResult) -> Iterator[str]:
    fits = ranking.ensemble.get_representative_fits()
    rows = f"the same {format_count(ranking.n, 'observation')}"
    yield f"Models were fitted{_describe_estimator(fits)} to {rows}."
    yield from describe_imputation(ranking.sample, ranking.scoring.seed)
    if ranking.sample.n > ranking.sample.active_row_count:
        yield "Each row of the data counted as many times as its frequency."
    if method := ranking.get_fit(0).interval_method:
        yield f"Inference used {method}."
    yield from dict.fromkeys(
        convention for fit in fits for convention in fit.describe_conventions(not ranking.is_loss)
    )


def _describe_postprocessing(ranking: RankingResult, averaged: bool) -> Iterator[str]:
    if ranking.display_cache.get("checks") is not None:
        yield f"The best model {_CHECK_PHRASE}"
    if averaged:
        scope, model_set = ranking.candidate_set.scope, "all models"
        if (weighting := ranking.ensemble.weighting) is not None:
            model_set = weighting.description
        elif scope is not None and scope.within < float("inf"):
            model_set = f"the models within {scope.within:g} of the best"
        elif ranking.ensemble.is_sampled:
            model_set = "a Monte Carlo sample of models"
        method = "by stacking" if ranking.is_stacked else "in proportion to exp(−Δ/2)"
        yield f"Averages were taken over {model_set}, weighted {method}."
    if validation_result := ranking.validation:
        yield f"{validation_result.subject} was validated by {validation_result.method}."


def format_ranking_methods(ranking: RankingResult, averaged: bool) -> str:
    scope = ranking.candidate_set.scope
    labels = "; ".join(ranking.candidate_set.choice_labels)
    comparison = f"We compared {describe_model_count(ranking)}: {labels}."
    models = [comparison] if scope is None else _describe_search(ranking, scope)
    sentences = [
        *models,
        *_describe_fitting(ranking),
        *_describe_criterion(ranking),
        *_describe_postprocessing(ranking, averaged),
    ]
    return _join_paragraph(sentences)


def _join_paragraph(sentences: list[str]) -> str:
    citation = f"The analysis used the Python package akaike {version('akaike')}."
    return " ".join([*sentences, citation])


def format_fit_methods(name: str, fit: FittedModel, checked: bool, seed: int) -> str:
    kind = fit.description
    estimator = _describe_estimator([fit])
    rows = format_count(fit.sample.n, "observation")
    sentence = f"We fitted {name}{f' ({kind})' * bool(kind)}{estimator} to {rows}."
    check_sentences = [f"It {_CHECK_PHRASE}"] if checked else []
    return _join_paragraph([*describe_imputation(fit.sample, seed), sentence, *check_sentences])
