"""Serialisation of fits and rankings, and the result classes that `load` returns."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from akaike.api.calls import wrap_public_method
from akaike.api.predict import PredictionContext, predict_ensemble, predict_model
from akaike.api.predictions import (
    build_interval_table,
    validate_probabilities,
    validate_times,
    vectorize_over_targets,
)
from akaike.api.ranking import Ranking
from akaike.api.results import Fit
from akaike.core.fit import FittedModel
from akaike.display import atomic_write
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import (
    InputError,
    add_notes,
    check_probability,
    format_count,
    format_list,
)
from akaike.serialization import ranking_records
from akaike.serialization.document import (
    Record,
    build_corrupt_file_error,
    encode_document,
    read_document,
    to_floats,
)
from akaike.serialization.models import decode_average
from akaike.serialization.reader import ModelReader
from akaike.serialization.writer import ModelWriter
lazy from akaike.display.sections import Section
lazy from akaike.display.terminal import format_sections
lazy from akaike.serialization.distributions import (
    SavedDistributionComponent,
    encode_distributions,
    get_saved_limits,
    get_saved_notes,
)

type FilePath = str | PathLike[str]


def _build_regression_document(
    result: Fit | Ranking,
    fit: FittedModel,
    inflation: float,
    model_records: Record,
    writer: ModelWriter,
) -> Record:
    ranges = {
        name: bounds for name, bounds in result._predictor_ranges.items() if name in writer.inputs
    }
    return {
        "notes": list(writer.notes),
        "inputs": list(writer.inputs),
        "ranges": ranges,
        "notation": fit.sample.table.notation,
        "overdispersion": inflation,
        **writer.shared_records,
        **model_records,
    }


def _write_document(path: FilePath, document: Record, notes: list[str]) -> None:
    atomic_write.write_atomically(path, encode_document(document))
    add_notes(notes, *_build_notes(document))


def _create_writer(exact_baseline: object, group_effects: object) -> ModelWriter:
    if not isinstance(exact_baseline, bool | np.bool_):
        raise InputError(f"exact_baseline must be True or False, not {exact_baseline!r}.")
    if not isinstance(group_effects, bool | np.bool_ | None):
        raise InputError(f"group_effects must be True or False, not {group_effects!r}.")
    return ModelWriter(bool(exact_baseline), None if group_effects is None else bool(group_effects))


def save_fit(fit: Fit, path: FilePath, exact_baseline: bool, group_effects: bool | None) -> None:
    writer = _create_writer(exact_baseline, group_effects)
    atomic_write.resolve_output_path(path)
    is_distribution = fit._fit.is_univariate
    header = {"kind": "distribution" if is_distribution else "fit", "n": fit.n}
    if is_distribution:
        content = encode_distributions([fit._fit], np.ones(1))
    else:
        record = writer.encode_fit(fit._fit) | {"name": fit.model}
        model_records = {"models": [{"weight": 1.0} | record]}
        content = _build_regression_document(
            fit, fit._fit, fit._scorer.error_inflation, model_records, writer
        )
    _write_document(path, header | content, fit.notes)


def save_ranking(
    ranking: Ranking, path: FilePath, exact_baseline: bool, group_effects: bool | None
) -> None:
    writer = _create_writer(exact_baseline, group_effects)
    atomic_write.resolve_output_path(path)
    ranking_result = ranking._result
    header = {"kind": "ranking", "n": ranking.n, "criterion": ranking.criterion}
    if ranking_result.entry_point == "distributions":
        rows, weights = ranking_records.select_rows_to_save(ranking_result)
        header |= {
            "kind": "distribution ranking",
            "share": ranking_records.compute_weight_share(ranking_result, rows)[0],
        }
        fits = [ranking_result.get_fit(int(row)) for row in rows]
        content = encode_distributions(fits, weights)
    else:
        model_records = ranking_records.encode_ranking(ranking_result, writer)
        content = _build_regression_document(
            ranking,
            ranking_result.get_fit(0),
            ranking_result.ensemble.error_inflation,
            model_records,
            writer,
        )
    _write_document(path, header | content, ranking.notes)


def _get_table_columns(document: Record) -> Record:
    """Return the columns of `LoadedResult.table`.

    A document with reweighted models stores them separately, under the key "table".
    """
    models = [record for record in document["models"] if record["weight"] > 0]
    keys = ("name", "family", "k", "loglik", "weight")
    return document.get("table") or {key: [record[key] for record in models] for key in keys}


def _build_notes(document: Record) -> list[str]:
    notes = list(document.get("notes", ()))
    if (share := document.get("share")) is None:
        return notes
    model_count = format_count(len(_get_table_columns(document)["name"]), "model")
    qualifier = "about " * document.get("share_sampled", False)
    percent = f"{np.floor(share * 1e6 + 1e-6) / 1e4:g}%"
    coverage = f"{model_count}, with {qualifier}{percent} of the ranking's weight."
    if "table" in document:
        reweighted_count = sum(record["weight"] > 0 for record in document["models"])
        note = (
            f"The saved file lists {coverage} It predicts from "
            f"{format_count(reweighted_count, 'reweighted model')}, which approximate the average "
            "over the whole ranking."
        )
    else:
        incomplete = share < ranking_records.MIN_SAVED_WEIGHT
        note = f"The saved file holds {coverage}"
        note += " So its averages differ from the ranking's: save it again." * incomplete
    return [*notes, note]


class LoadedResult:
    """A fit or ranking loaded from a file, without the training data."""

    #: Columns that `predict` reads, or None for a distribution.
    predictors: list[str] | None = None

    def __init__(self, document: Record) -> None:
        table = _get_table_columns(document)
        columns = {key: table[key] for key in ("name", "family", "k")}
        float_columns = {key: to_floats(table[key]) for key in ("loglik", "weight")}
        #: Listed models in descending order of weight. The weights sum to 1.
        self.table = pd.DataFrame(columns | float_columns).rename(columns={"name": "model"})
        #: Number of training rows.
        self.n: int = document["n"]
        #: Fraction of the ranking's total weight that the listed models account for.
        self.share = float(document.get("share", 1.0))
        self.notes: list[str] = _build_notes(document)
        self._is_ranking = "criterion" in document

    def __repr__(self) -> str:
        kind = "ranking" if self._is_ranking else "fit"
        title = f"A saved {kind} of {format_count(self.n, 'row')}"
        section = Section("models", title, self.table, decimals={"loglik": 2, "weight": 3})
        return format_sections([section.head(10)], self.notes)


class LoadedRegression(LoadedResult):
    """A fit or a ranking of regressions that was read from a file."""

    predictors: list[str]

    def __init__(self, document: Record) -> None:
        super().__init__(document)
        reader = ModelReader(document)
        models = [reader.decode_model(record) for record in document["models"]]
        self._average = decode_average(document, models, self.notes)
        spec, self._training_table = models[0].spec, reader.table
        self.predictors = list(
            dict.fromkeys(name for model in models for name in model.spec.formula.predictors)
        )
        self._context = PredictionContext(
            self.predictors,
            reader.table,
            {name: (lower, upper) for name, (lower, upper) in document["ranges"].items()},
            [groups for model in models for groups in model.random_groups],
            next(spec.formula.response.iter_columns()),
            spec.response.family.levels,
            self.notes,
        )

    @wrap_public_method
    @vectorize_over_targets
    def predict(
        self,
        new: Any,
        level: float = 0.95,
        interval: str | None = None,
        *,
        time: Any = None,
        quantile: Any = None,
    ) -> pd.DataFrame:
        """Predict as the fit or the ranking that was saved does, with the same options."""
        average, context = self._average, self._context
        if self._is_ranking:
            interval = "valid" if interval is None else interval
            return predict_ensemble(average, context, new, level, interval, time, quantile)
        options = level, "confidence" if interval is None else interval, time, quantile
        return predict_model(
            average.models[0], lambda: average.error_inflation, context, new, *options
        )


class LoadedDistribution(LoadedResult):
    """A fit or a ranking of distributions that was read from a file."""

    def __init__(self, document: Record) -> None:
        super().__init__(document)
        self._distributions = [
            SavedDistributionComponent.from_record(record) for record in document["models"]
        ]
        self._quantile_limits = document["quantile_limits"]
        #: Parameters of the family with the largest weight.
        self.params = dict(self._distributions[0].params)

    @property
    def distribution(self) -> Any:
        """The frozen SciPy distribution of the family with the largest weight."""
        return self._distributions[0].family.freeze_params(self._distributions[0].params)

    def predict(self, *arguments: object, **options: object) -> pd.DataFrame:
        raise InputError("A distribution has no predictors. Use quantile or survival.")

    def _build_interval_table(
        self, estimates: list[Floats], limits: Floats, index: pd.Index, level: float
    ) -> pd.DataFrame:
        saved_probabilities = format_list((f"{p:g}" for p in self._quantile_limits["p"]), 30)
        note = (
            "Profile-likelihood limits need the data, so the file has only those of the quantiles "
            f"{saved_probabilities}, at the level {self._quantile_limits['level']}."
        )
        if check_probability("level", level) != self._quantile_limits["level"]:
            raise InputError(f"{note} Leave out level, or fit the data again.")
        if np.isnan(limits).any():
            add_notes(self.notes, note)
        return build_interval_table([self.table["weight"].to_numpy() @ estimates, *limits], index)

    def quantile(self, p: Any, level: float = 0.95) -> pd.DataFrame:
        """Return the quantile `estimate` by `p`, with `lower` and `upper` if they were saved."""
        probabilities = validate_probabilities(p)
        limits = get_saved_limits(self._quantile_limits, probabilities)
        add_notes(self.notes, *get_saved_notes(self._quantile_limits, probabilities))
        estimates = [distribution.quantile(probabilities) for distribution in self._distributions]
        index = pd.Index(probabilities, name="p")
        return self._build_interval_table(estimates, limits, index, level)

    def survival(self, t: Any, level: float = 0.95) -> pd.DataFrame:
        """Return the probability of a value above each `t`.

        The confidence limits require the training data, so they are NaN.
        """
        times = validate_times(t)
        estimates = [distribution.survival(times) for distribution in self._distributions]
        limits = np.full((2, len(estimates[0])), np.nan)
        return self._build_interval_table(estimates, limits, pd.Index(times, name="t"), level)


def load(path: FilePath) -> LoadedRegression | LoadedDistribution:
    """Load a file written by `save`. No code in the file is executed.

    Parameters
    ----------
    path : str or path-like
        The output of `Fit.save` or `Ranking.save`.

    Returns
    -------
    LoadedRegression or LoadedDistribution
        A result with `predict`, or with `quantile` and `survival`, that needs no training data.

    Examples
    --------
    >>> import tempfile
    >>> import akaike as ak
    >>> fit = ak.fit("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.2, 7.8, 10.1]})
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     fit.save(f"{directory}/model.json")
    ...     loaded = ak.load(f"{directory}/model.json")
    >>> loaded.predict({"x": [6]})["mean"].round(2).tolist()
    [11.99]
    """
    document = read_document(path)
    try:
        is_distribution = document["kind"].startswith("distribution")
        return (LoadedDistribution if is_distribution else LoadedRegression)(document)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}".rstrip(".")
        raise build_corrupt_file_error(path, f"does not follow the format ({cause})") from None
