"""Select and encode a ranking's models for a file, and rebuild the ranking on load."""

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from akaike.core.fit import FittedModel
from akaike.families.catalogue import FAMILIES
from akaike.inference.intervals import find_plausible_models
from akaike.models.regression.base import RegressionFit
from akaike.runtime.arrays import Bools, Floats, Ints
from akaike.runtime.errors import UnavailableError
from akaike.search.problem import SubsetProblem
from akaike.selection.ensemble import Ensemble
from akaike.selection.model_average import TOP_MODEL_COUNT, compute_weights
from akaike.selection.ranking_result import RankingResult
from akaike.serialization.document import Record, check_size, measure_size, to_floats
from akaike.serialization.members import BatchMember, MemberEncoder, get_model_key
from akaike.serialization.reduction import EnsembleReduction
from akaike.serialization.writer import ModelWriter

#: The maximum total weight of the listed models that a file omits.
MAX_OMITTED_WEIGHT = 1e-6
#: Models with a lower total weight than this may predict noticeably differently from their ranking.
MIN_SAVED_WEIGHT = 0.9999
# The size budget of a search's file, with a margin below 5 MB; and the budget if the Cox baseline
# is stored at every event time.
_BUDGET_BYTES, _EXACT_BASELINE_BUDGET_BYTES = 4_600_000, 100_000_000
# The share of `_BUDGET_BYTES` for the names in `table`, and likewise for the sets in `fallback`.
_SECTION_SHARE = 0.22
_INACCURATE_NOTE = (
    "The saved models' average differs from the ranking's by more than 1% of a standard error."
)
# The significant digits of some fields of a reweighted model's record.
_SIGNIFICANT_DIGITS = {"effects": 8, "covariance_root": 8, "hazard": 8, "variance": 5, "values": 5}
_SIGNIFICANT_DIGITS |= {"effect_slopes": 5, "slopes": 5}


def select_rows_to_save(ranking: RankingResult) -> tuple[Ints, Floats]:
    """Return the rows to save and their table weights, in descending order of weight."""
    ranking.ensemble.require_weights()
    if ranking.ensemble.has_unknown_weights:
        raise UnavailableError("some fits failed, so the weights are not known. Save ranking.best")
    weights = ranking.table["weight"].to_numpy()
    order = np.argsort(-weights, kind="stable")
    rows = order[np.cumsum(weights[order][::-1])[::-1] > MAX_OMITTED_WEIGHT]
    return rows, weights[rows]


def _match_keys(models: Ints, keys: Container[frozenset[int]]) -> Bools:
    return np.array([get_model_key(model) in keys for model in models], dtype=bool)


def compute_weight_share(ranking: RankingResult, rows: Ints) -> tuple[float, bool]:
    """Return the share of `predict`'s weight in `rows`, and whether it was sampled."""
    ensemble, scored = ranking.ensemble, ranking.scored
    if ensemble.weighting is not None or len(scored.value) == ranking.n_models:
        return min(float(ranking.table["weight"].iloc[rows].sum()), 1.0), False
    total_weights = ensemble.compute_sums(
        lambda _, weights: weights.sum(keepdims=True), 1, include_negligible=False
    )
    if len(total_weights) == 1:
        row_weight = compute_weights(scored.value[rows], ensemble.best_value).sum()
        return min(float(row_weight / total_weights[0][0]), 1.0), False
    keys = set(map(get_model_key, scored.models[rows]))

    def sum_batch(models: Ints, weights: Floats) -> Floats:
        return np.array([weights @ _match_keys(models, keys), weights.sum()])

    sums = ensemble.compute_sums(sum_batch, 2, include_negligible=False)
    selected_weight, total_weight = np.sum(sums, axis=0)
    return float(selected_weight / total_weight), True


def _may_lack_interval(record: Record) -> bool:
    """Return whether the model can lack an interval for a row with no missing values."""
    if "tables" in record:
        return any(map(_may_lack_interval, record["tables"]))
    is_normal = FAMILIES[record["family"]].has_normal_errors
    is_bounded = record["link"] in ("identity", "inverse", "sqrt") and not is_normal
    may_be_undefined = "unidentified" in record or "baseline" in record
    return is_bounded or may_be_undefined or not np.isfinite(record["covariance_root"]).all()


def _iter_fallback_sets(
    ensemble: Ensemble, encode_model: Callable[[Ints], Record], max_models: float
) -> Iterator[Ints]:
    """Yield the sets of models that `compute_valid_limits` may fall back on, in order.

    Each set is used where the previous one has no limits. A set after the first is omitted if the
    number of models would exceed `max_models`.
    """
    models, model_count = find_plausible_models(ensemble), 0
    while len(models):
        maximal_rows = np.flatnonzero(ensemble.find_maximal(models))
        if model_count and model_count + len(maximal_rows) > max_models:
            return
        model_count += len(maximal_rows)
        yield models[maximal_rows]
        lacking_rows = [
            row for row in maximal_rows if _may_lack_interval(encode_model(models[row]))
        ]
        if not lacking_rows:
            return
        models = np.delete(models, lacking_rows, axis=0)


def _find_members(ranking: RankingResult, models: Ints) -> list[BatchMember]:
    """Locate each of `models` in the batch in which `predict` fits it, if that matters."""
    members = {get_model_key(model): BatchMember(models, row) for row, model in enumerate(models)}

    def visit_batch(batch: Ints, weights: Floats) -> Floats:
        for row in np.flatnonzero(_match_keys(batch, members)).tolist():
            members[get_model_key(batch[row])] = BatchMember(batch, row)
        return np.zeros(1)

    if (
        ranking.entry_point == "select"
        and not cast(RegressionFit, ranking.get_fit(0)).is_least_squares
    ):
        ranking.ensemble.compute_sums(visit_batch, 1, include_negligible=False)
    return list(members.values())


def _round_fields(value: Any, digits: int | None = None) -> Any:
    """Return `value` with the fields in `_SIGNIFICANT_DIGITS` rounded."""
    if isinstance(value, dict):
        return {
            key: _round_fields(item, _SIGNIFICANT_DIGITS.get(key)) for key, item in value.items()
        }
    if isinstance(value, list):
        return list(map(_round_fields, value))
    if digits is None or not isinstance(value, np.ndarray):
        return value
    return to_floats([f"{number:.{digits}g}" for number in value.flat]).reshape(value.shape)


class _RankingEncoder:
    """An encoder that builds each record of a ranking's models once."""

    def __init__(self, ranking: RankingResult, writer: ModelWriter) -> None:
        self._ranking, self._writer = ranking, writer
        self._encoders: dict[SubsetProblem, MemberEncoder] = {}
        self._mean_ranges: set[tuple[float, float]] = set()

    def encode_fit(self, fit: FittedModel, corrected: bool = False) -> Record:
        """Encode `fit`. Only models that determine `valid` limits need `corrected` errors."""
        self._mean_ranges.add(fit.mean_range)
        return self._writer.encode_fit(fit if corrected else fit.get_uncorrected())

    def _encode_batch(self, batch: Ints, selected: Bools) -> dict[int, Record]:
        ensemble, records = self._ranking.ensemble, dict[int, Record]()
        for problem, rows, models in ensemble.split_by_problem(batch):
            if selected[rows].any():
                if problem not in self._encoders:
                    self._encoders[problem] = MemberEncoder(problem, self._writer)
                self._mean_ranges.add(self._encoders[problem].full_fit.mean_range)
                encoded = self._encoders[problem].encode_models(models, selected[rows])
                records |= {int(rows[index]): record for index, record in encoded.items()}
        missing = [row for row in np.flatnonzero(selected).tolist() if row not in records]
        return records | {row: self.encode_fit(ensemble.get_fit(batch[row])) for row in missing}

    def encode_members(self, members: Sequence[BatchMember]) -> list[Record]:
        batches = {id(member.batch): member.batch for member in members}
        masks = {key: np.zeros(len(batch), dtype=bool) for key, batch in batches.items()}
        for member in members:
            masks[id(member.batch)][member.row] = True
        records = {key: self._encode_batch(batches[key], masks[key]) for key in batches}
        return [records[id(member.batch)][member.row] for member in members]

    def encode_intervals(self) -> tuple[dict[Hashable, Record], Hashable, list[list[Hashable]]]:
        """Return the interval records by key, and the keys for `largest` and `fallback`."""
        ensemble, records = self._ranking.ensemble, dict[Hashable, Record]()

        def get_key(model: Ints) -> Hashable:
            """Return a record key; a corrected record cannot also serve as the weighted one."""
            key = get_model_key(model)
            return ("corrected", key) if ensemble.has_corrected_errors else key

        def encode_model(model: Ints) -> Record:
            if (key := get_key(model)) not in records:
                records[key] = self.encode_fit(ensemble.get_fit(model), corrected=True)
            return records[key]

        full_model_key, fallback = None, list[list[Hashable]]()
        if (full_fit := ensemble.get_full_fit()) is not None and full_fit.is_usable:
            records[full_model_key := "largest"] = self.encode_fit(full_fit, corrected=True)
        if full_model_key is None or _may_lack_interval(records[full_model_key]):
            reference = records.get("largest") or self.encode_fit(self._ranking.get_fit(0))
            max_models = _SECTION_SHARE * _BUDGET_BYTES / measure_size(reference)
            for models in _iter_fallback_sets(ensemble, encode_model, max_models):
                fallback.append(list(map(get_key, models)))
                for model in models:
                    encode_model(model)
        return records, full_model_key, fallback

    def encode_other_ranges(self) -> Iterator[Record]:
        """Yield a record for each range of the mean that is not yet encoded.

        The widest range determines the scale of the intervals.
        """
        for fit in self._ranking.ensemble.get_representative_fits():
            if fit.mean_range not in self._mean_ranges:
                yield self.encode_fit(fit)


def _encode_table(ranking: RankingResult, rows: Ints, weights: Floats, family: str) -> Record:
    table, names = ranking.table.iloc[rows], ranking.model_names
    return {
        "name": [names[row] for row in rows],
        "family": table["family"].tolist() if "family" in table else [family] * len(rows),
        "k": ranking.scored.k[rows],
        "loglik": ranking.scored.loglik[rows],
        "weight": weights / weights.sum(),
    }


def _encode_reduced(
    reduction: EnsembleReduction, encoder: _RankingEncoder, budget: float, record_size: float
) -> tuple[dict[Hashable, Record], bool]:
    """Encode reweighted models within `budget` bytes.

    Return their records by key, and whether they are sufficiently accurate.
    """
    while True:
        capacity = max(int(budget / record_size), 1)
        members, weights, is_accurate = reduction.select_members(capacity)
        check_size(len(members) * record_size)
        records = list(map(_round_fields, encoder.encode_members(members)))
        size = measure_size(records)
        if size <= budget or len(members) > capacity or capacity == 1:
            break
        record_size = 1.03 * size / len(members)
    records_by_key: dict[Hashable, Record] = {
        get_model_key(member.model): record | {"loglik": np.nan, "weight": weight}
        for member, record, weight in zip(members, records, weights, strict=True)
    }
    return records_by_key, is_accurate


def _encode_listed(
    ranking: RankingResult, encoder: _RankingEncoder, rows: Ints, weights: Floats
) -> dict[Hashable, Record]:
    """Return the records of the models in `rows` of the table, by key."""
    scored, names = ranking.scored.take(rows), ranking.model_names
    records = encoder.encode_members(_find_members(ranking, scored.models))
    row_fields = zip(rows, scored.k, scored.loglik, weights / weights.sum(), strict=True)
    return {
        get_model_key(model): record | {"name": names[row], "k": k, "loglik": loglik, "weight": w}
        for model, record, (row, k, loglik, w) in zip(
            scored.models, records, row_fields, strict=True
        )
    }


def _count_table_rows(ranking: RankingResult, rows: Ints) -> int:
    """Return how many of `rows` a file with reweighted models lists."""
    names = ranking.model_names
    sizes = np.cumsum([len(ascii(names[row])) for row in rows[:TOP_MODEL_COUNT]])
    return int(np.searchsorted(sizes, _SECTION_SHARE * _BUDGET_BYTES))


def encode_ranking(ranking: RankingResult, writer: ModelWriter) -> Record:
    """Encode the listed models, or reweighted ones if those do not suffice.

    The listed models are used if they fit the size budget and hold nearly all of the weight.
    """
    rows, weights = select_rows_to_save(ranking)
    encoder = _RankingEncoder(ranking, writer)
    best_record = encoder.encode_fit(ranking.get_fit(0))
    interval_records, full_model_key, fallback = encoder.encode_intervals()
    has_exact_baseline = writer.exact_baseline and ranking.get_fit(0).measure == "partial"
    budget = _EXACT_BASELINE_BUDGET_BYTES if has_exact_baseline else _BUDGET_BYTES
    budget -= measure_size([*interval_records.values(), writer.shared_records])
    # An estimate of the mean size of a record, relative to that of the best model.
    size_ratio = (ranking.scored.k[rows].mean() + 2) / (best_record["k"] + 2)
    listed_size = len(rows) * size_ratio * measure_size(best_record)
    share, is_sampled = compute_weight_share(ranking, rows)
    is_reducible = ranking.entry_point == "select"
    records, content = dict[Hashable, Record](), Record()
    if not is_reducible or (share >= MIN_SAVED_WEIGHT and listed_size <= budget):
        check_size(listed_size)
        records = _encode_listed(ranking, encoder, rows, weights)
    if is_reducible and (not records or measure_size(list(records.values())) > budget):
        if (row_count := _count_table_rows(ranking, rows)) < len(rows):
            rows, weights = rows[:row_count], weights[:row_count]
            share, is_sampled = compute_weight_share(ranking, rows)
        content["table"] = _encode_table(ranking, rows, weights, best_record["family"])
        reduction = EnsembleReduction(ranking, bool(writer.group_effects))
        record_size = size_ratio * measure_size(_round_fields(best_record))
        budget -= measure_size(content)
        records, is_accurate = _encode_reduced(reduction, encoder, budget, record_size)
        if not is_accurate:
            writer.notes[_INACCURATE_NOTE] = None
    for key, record in interval_records.items():
        records.setdefault(key, record | {"weight": 0.0})
    indices = {key: index for index, key in enumerate(records)}
    intervals = {
        "largest": indices.get(full_model_key),
        "fallback": [[indices[key] for key in keys] for keys in fallback],
    }
    models = [*records.values(), *(r | {"weight": 0.0} for r in encoder.encode_other_ranges())]
    content |= {"share": share, "share_sampled": is_sampled}
    return content | {"intervals": intervals, "models": models}
