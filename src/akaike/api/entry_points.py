"""The public functions `fit`, `select`, `compare` and `distributions`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from akaike.api.calls import format_call, wrap_public_function
from akaike.api.ranking import Ranking, SearchInterrupted
from akaike.api.results import Fit
from akaike.core.fit import FittedModel
from akaike.criteria.catalogue import CV_MSE
from akaike.criteria.criterion import Loss
from akaike.criteria.options import ScoringOptions
from akaike.criteria.units import require_enough_groups
from akaike.data.frames import is_library_instance
from akaike.data.table import to_table
from akaike.models.model import Model
from akaike.runtime.errors import InputError, format_list
from akaike.runtime.parallel import Workers
from akaike.selection.candidate_set import CandidateList, CandidateSet
from akaike.selection.candidate_specs import to_candidate
from akaike.selection.candidates import (
    CandidateFits,
    fit_candidates,
    list_candidates,
    resolve_candidates,
)
from akaike.selection.constraints import SearchConstraints
from akaike.selection.ranking_result import (
    EntryPoint,
    RankingResult,
    build_ranking,
    get_overdispersion_notes,
)
from akaike.selection.selection_fit import Selection


def _is_dask_frame(data: object) -> bool:
    return is_library_instance(data, "dask.dataframe", "DataFrame")


def _with_missing_options(
    scoring: ScoringOptions, data: object, missing: str, imputations: int | None
) -> ScoringOptions:
    if missing == "impute" and _is_dask_frame(data):
        raise InputError(
            "missing='impute' requires the data in memory. Pass data.compute(), or a sample."
        )
    return scoring.with_missing_policy(missing, imputations)


def _return_fit(fit: FittedModel) -> FittedModel:
    """Return `fit`. This replaces a lambda, which cannot be pickled."""
    return fit


def _get_backend(data: object) -> tuple[Callable[..., CandidateFits], type[CandidateList]]:
    """Return the fitting function and candidate list class for in-memory or Dask `data`."""
    if not _is_dask_frame(data):
        return fit_candidates, CandidateList
    from akaike.partitioned import candidates

    return candidates.fit_candidates, candidates.PartitionedCandidateList


@wrap_public_function
def fit(
    formula: str,
    data: Any,
    *,
    family: str | None = None,
    link: str | None = None,
    trials: str | None = None,
    weights: str | None = None,
    frequencies: str | None = None,
    integration: str | None = None,
    missing: str = "drop",
    imputations: int | None = None,
    seed: int = 0,
    n_jobs: int = -1,
    progress: bool | None = None,
) -> Fit:
    """Fit one regression by maximum likelihood.

    Parameters
    ----------
    formula : str
        The model, such as ``"y ~ a * b + (1 | group)"``.
    data : DataFrame, dict, path or list
        A pandas, Polars or Dask frame, a dict of columns, the path of a data file, or a list of
        imputed datasets.
    family, link : str, optional
        The response distribution and the link function. By default they suit the response.
    trials, weights, frequencies : str, optional
        The columns of binomial trial counts, precision weights and row repeat counts.
    integration : str, optional
        "laplace" uses the Laplace approximation for random effects instead of quadrature.
    missing : {"drop", "impute"}, default "drop"
        Whether to drop incomplete rows, or to use multiple imputation.
    imputations : int, optional
        The number of imputed datasets with ``missing="impute"``, by default 20.
    seed : int, default 0
        The seed of every random draw. Results do not depend on `n_jobs`.
    n_jobs : int, default -1
        The number of threads: -1 for every core, -2 for all but one.
    progress : bool, optional
        Whether to show a progress bar. By default, long interactive runs show one.

    Returns
    -------
    Fit
        The fitted model.

    Examples
    --------
    >>> import akaike as ak
    >>> fit = ak.fit("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.2, 7.8, 10.1]})
    >>> fit.coef.round(2).to_dict()
    {'Intercept': 0.05, 'x': 1.99}
    """
    model = Model(formula, family, link, trials, weights, frequencies, integration)
    scoring = ScoringOptions.from_arguments(seed=seed, workers=Workers(n_jobs, progress))
    scoring = _with_missing_options(scoring, data, missing, imputations)
    fit_all, list_class = _get_backend(data)
    (fitted,), _, notes = fit_all([model], data, model, scoring)
    if "unsupported" in fitted.flags:
        raise InputError(f"{formula} cannot be fitted: {fitted.flags['unsupported']}.")
    notes += get_overdispersion_notes(fitted)
    scoring = scoring.with_fold_selector(fitted.sample, [fitted], partial(_return_fit, fitted))
    return Fit(list_class.scorer_type(fitted, replace(scoring, sample=fitted.sample)), notes)


@wrap_public_function
def select(
    formula: str,
    data: Any,
    *,
    family: str | Sequence[str] | None = None,
    link: str | None = None,
    trials: str | None = None,
    weights: str | None = None,
    frequencies: str | None = None,
    integration: str | None = None,
    missing: str = "drop",
    imputations: int | None = None,
    criterion: str | None = None,
    also: Iterable[str] = (),
    cv: Any = None,
    loss: Loss | None = None,
    horizon: float | None = None,
    chat: float | None = None,
    bootstrap: int = 1000,
    optional: Iterable[str] = (),
    top: int | None = 4096,
    within: float | None = None,
    keep: Iterable[str] = (),
    exclude: Iterable[Sequence[str]] = (),
    min_terms: int = 0,
    max_terms: int | None = None,
    max_correlation: float | None = None,
    time_limit: float | None = None,
    fitter: Callable[[str, Any], Any] | None = None,
    seed: int = 0,
    n_jobs: int = -1,
    progress: bool | None = None,
) -> Ranking:
    """Rank every valid sub-model of `formula` exactly, and list the best `top`.

    Parameters
    ----------
    formula : str
        The largest model.
    data, link, trials, weights, frequencies, integration, missing, imputations
        As in `fit`.
    family : str or list of str, optional
        As in `fit`. The sub-models of all the families in a list are ranked in one table.
    criterion, also, cv, loss, horizon, chat, bootstrap
        As in `compare`.
    optional : iterable of str, default ()
        Formula parts and random terms that are both included and omitted.
    top : int or None, default 4096
        The number of models to list, or None for all.
    within : float, optional
        The maximum `delta` of a listed or averaged model.
    keep : iterable of str, default ()
        Terms that every model includes.
    exclude : iterable of pairs of str, default ()
        Pairs of terms that no model includes together.
    min_terms, max_terms : int, optional
        Bounds on the number of terms, including those in `keep`.
    max_correlation : float, optional
        Excludes each pair of numeric terms whose absolute Pearson correlation exceeds this.
    time_limit : float, optional
        The search timeout in seconds. A search that reaches it returns an inexact ranking.
    fitter : callable, optional
        A function of (formula, data) that fits each sub-model with statsmodels.
    seed, n_jobs, progress
        As in `fit`.

    Returns
    -------
    Ranking
        The listed models, best first.

    Raises
    ------
    KeyboardInterrupt
        On Ctrl-C. Its `ranking` attribute contains the best models found so far.

    Examples
    --------
    >>> import akaike as ak
    >>> data = {
    ...     "x": [1, 2, 3, 4, 5, 6, 7, 8],
    ...     "z": [3, 1, 4, 1, 5, 9, 2, 6],
    ...     "y": [2.1, 3.9, 6.2, 7.8, 10.1, 11.9, 14.2, 15.9],
    ... }
    >>> ranking = ak.select("y ~ x + z", data)
    >>> ranking.n_models, ranking.best.model
    (4, 'y ~ x')
    """
    # The ranking stores its options to repeat the search, so convert iterators and arrays to lists.
    family, optional, keep, exclude = map(_materialize_iterable, (family, optional, keep, exclude))
    options = dict(locals())
    call = format_call(select, options)
    del options["formula"], options["data"], options["also"]
    single_family = family if family is None or isinstance(family, str) else None
    model = Model(formula, single_family, link, trials, weights, frequencies, integration)
    scoring = ScoringOptions.from_arguments(
        criterion, also, cv, loss, chat, bootstrap, seed, Workers(n_jobs, progress), horizon
    )
    scoring = _with_missing_options(scoring, data, missing, imputations)
    constraints = SearchConstraints(
        keep, exclude, min_terms, max_terms, max_correlation, top, within, time_limit
    )
    candidate_set: CandidateSet
    if single_family is family and optional in ((), [], None):
        if _is_dask_frame(data):
            from akaike.partitioned.search import build_search
        else:
            from akaike.selection.problem_factory import build_search
        subsets, notes = build_search(model, data, scoring, fitter, constraints)
        candidate_set = subsets.with_default_criterion(notes)
    elif fitter is not None or _is_dask_frame(data):
        raise InputError(
            "With fitter or a Dask frame, select supports only one family, without optional."
        )
    else:
        from akaike.selection.variant_factory import build_variant_search

        candidate_set, notes = build_variant_search(
            model, family, optional, data, scoring, constraints
        )
    require_enough_groups(candidate_set.sample, candidate_set.scoring.criterion)
    outcome = candidate_set.rank_models()
    ranking_result = build_ranking("select", call, candidate_set, outcome, notes)
    ranking_result.candidate_specs = (
        [] if _is_dask_frame(data) else [Selection(formula, options, _run_selection)]
    )
    ranking_result.frequencies = frequencies
    if outcome.interrupted:
        raise SearchInterrupted(Ranking(ranking_result))
    return Ranking(ranking_result)


def _materialize_iterable(value: Any) -> Any:
    needs_list = isinstance(value, Iterable) and not isinstance(value, str | tuple)
    return list(value) if needs_list else value


def _run_selection(formula: str, data: Any, **options: Any) -> RankingResult:
    return select(formula, data, **options)._result


def _resolve_rankings(candidates: Any, data: Any) -> tuple[Any, Any]:
    """Replace each `Ranking` in `candidates` with the selection that produced it.

    If `data` is None, return the data of the first ranking instead.
    """
    items = [candidates] if isinstance(candidates, Ranking) else list_candidates(candidates)
    if fit := next((item for item in items if isinstance(item, Fit)), None):
        raise InputError(
            "compare takes no Fit, because it fits all candidates to the same rows. "
            f"Pass the specification, as in ak.Model({fit.model!r}, family=...), and the data."
        )
    rankings = [item._result for item in items if isinstance(item, Ranking)]
    if data is None and rankings:
        sample = rankings[0].sample
        data = sample.table if sample.imputed_datasets is None else sample.imputed_datasets.source
    items = [to_candidate(item._result) if isinstance(item, Ranking) else item for item in items]
    is_named = isinstance(candidates, Mapping)
    return dict(zip(candidates, items, strict=True)) if is_named else items, data


def _rank_candidates(
    function_name: EntryPoint,
    call: str,
    candidate_fits: CandidateFits,
    scoring: ScoringOptions,
    list_class: type[CandidateList],
) -> RankingResult:
    fits, labels, notes = candidate_fits
    without_likelihood = [
        label for label, fit in zip(labels, fits, strict=True) if not fit.has_likelihood
    ]
    if without_likelihood and scoring.is_default_criterion:
        scoring = replace(scoring, criterion=CV_MSE)
        notes.append(
            f"There is no likelihood for {format_list(without_likelihood)}, so cv_mse ranks."
        )
    elif all(fit.fixed_variance for fit in fits):
        max_k = max(fit.k for fit in fits)
        scoring = scoring.adjust_for_small_sample(fits[0].sample.n, max_k, notes)
    candidate_set = list_class(fits, labels, scoring)
    require_enough_groups(candidate_set.sample, scoring.criterion)
    return build_ranking(function_name, call, candidate_set, candidate_set.rank_models(), notes)


@wrap_public_function
def compare(
    candidates: Any,
    data: Any = None,
    *,
    family: str | None = None,
    link: str | None = None,
    trials: str | None = None,
    weights: str | None = None,
    frequencies: str | None = None,
    integration: str | None = None,
    missing: str = "drop",
    imputations: int | None = None,
    criterion: str | None = None,
    also: Iterable[str] = (),
    cv: Any = None,
    loss: Loss | None = None,
    horizon: float | None = None,
    chat: float | None = None,
    bootstrap: int = 1000,
    seed: int = 0,
    n_jobs: int = -1,
    progress: bool | None = None,
) -> Ranking:
    """Rank a list of candidates, or a dict of named candidates, on the same rows.

    Parameters
    ----------
    candidates : list or dict
        Each is a formula, `Model`, `Estimator`, `Likelihood`, fitted statsmodels model, or a
        `Ranking` from `select`, whose entire selection is repeated in each fold.
    data : optional
        As in `fit`. It can be omitted if the candidates contain their data.
    family, link, trials, weights, frequencies, integration, missing, imputations
        As in `fit`. A `Model` can specify its own model options.
    criterion : str, optional
        The criterion that ranks. The default is normally "aicc", or "qaicc" if `chat` is given.
    also : iterable of str, default ()
        Additional columns: criteria, "r2" or "delta_se".
    cv : optional
        The cross-validation folds: a count, a `Folds` or a column of labels. By default, ten folds.
    loss : callable, optional
        For "loo_loss" and "cv_loss": a function of (y, prediction) that returns each row's loss.
    horizon : float, optional
        The time of the Brier score of a survival model.
    chat : float, optional
        The overdispersion factor, overriding the estimate. A value of 1 disables the correction.
    bootstrap : int, default 1000
        The number of resamples for "eic".
    seed, n_jobs, progress
        As in `fit`.

    Returns
    -------
    Ranking
        The candidates, best first.

    Examples
    --------
    >>> import akaike as ak
    >>> data = {
    ...     "x": [1, 2, 3, 4, 5, 6, 7, 8],
    ...     "z": [3, 1, 4, 1, 5, 9, 2, 6],
    ...     "y": [2.1, 3.9, 6.2, 7.8, 10.1, 11.9, 14.2, 15.9],
    ... }
    >>> ak.compare({"noise": "y ~ z", "trend": "y ~ x"}, data).table["model"].tolist()
    ['trend', 'noise']
    """
    call = format_call(compare, locals())
    defaults = Model("", family, link, trials, weights, frequencies, integration)
    scoring = ScoringOptions.from_arguments(
        criterion, also, cv, loss, chat, bootstrap, seed, Workers(n_jobs, progress), horizon
    )
    scoring = _with_missing_options(scoring, data, missing, imputations)
    candidates, data = _resolve_rankings(candidates, data)
    fit_all, list_class = _get_backend(data)
    candidate_fits = fit_all(candidates, data, defaults, scoring)
    ranking_result = _rank_candidates("compare", call, candidate_fits, scoring, list_class)
    ranking_result.candidate_specs = (
        [] if _is_dask_frame(data) else resolve_candidates(candidates, defaults)
    )
    frequency_columns = (
        candidate.regression_spec.frequencies
        for candidate in ranking_result.candidate_specs
        if candidate and candidate.regression_spec
    )
    ranking_result.frequencies = next(frequency_columns, frequencies)
    return Ranking(ranking_result)


@wrap_public_function
def distributions(
    values: Any,
    candidates: Any = None,
    kind: str | None = None,
    censored: Any = None,
    upper: Any = None,
    rounded: float | None = None,
    *,
    event: Any = None,
    entry: Any = None,
    frequencies: Any = None,
    data: Any = None,
    criterion: str | None = None,
    also: Iterable[str] = (),
    cv: Any = None,
    loss: Loss | None = None,
    chat: float | None = None,
    bootstrap: int = 1000,
    seed: int = 0,
    n_jobs: int = -1,
    progress: bool | None = None,
) -> Ranking:
    """Fit distribution families to `values` and rank them.

    Parameters
    ----------
    values : array-like or str
        The observations.
    candidates : list or dict, optional
        Family names or SciPy distributions. By default, the families that suit `values`.
    kind : {"continuous", "counts", "positive"}, optional
        Restricts the default families to that kind.
    censored : array-like or str, optional
        True for each right-censored value.
    upper : array-like or str, optional
        The upper ends of intervals whose lower ends are `values`.
    rounded : float, optional
        The width to which `values` were rounded.
    event : array-like or str, optional
        The complement of `censored`: True or 1 for each observed value.
    entry : array-like or str, optional
        The left-truncation time of each row.
    frequencies : array-like or str, optional
        The repeat count of each row.
    data : DataFrame, dict or path, optional
        If given, `values` and the other per-row arguments are names of its columns.
    criterion, also, cv, loss, chat, bootstrap
        As in `compare`.
    seed, n_jobs, progress
        As in `fit`.

    Returns
    -------
    Ranking
        The families, best first. Each row's fit is a `DistributionFit`.

    Examples
    --------
    >>> import akaike as ak
    >>> values = [0.2, 0.5, 0.7, 1.1, 1.6, 2.4, 3.9, 7.5]
    >>> ak.distributions(values, ["normal", "exponential"]).best.model
    'exponential'
    """
    call = format_call(distributions, locals())
    from akaike.univariate.candidates import fit_families

    scoring = ScoringOptions.from_arguments(
        criterion, also, cv, loss, chat, bootstrap, seed, Workers(n_jobs, progress)
    )
    per_row_options = {"event": event, "entry": entry, "frequencies": frequencies}
    per_row_arguments = (values, censored, upper, *per_row_options.values())
    column_names = [argument for argument in per_row_arguments if isinstance(argument, str)]
    table = None if data is None else to_table(data, column_names)
    fits, notes = fit_families(
        values,
        candidates,
        kind,
        censored,
        upper,
        rounded,
        scoring.workers,
        table=table,
        **per_row_options,
    )
    candidate_fits: CandidateFits = list(fits), [fit.name for fit in fits], notes
    return Ranking(_rank_candidates("distributions", call, candidate_fits, scoring, CandidateList))
