"""Rows excluded from all held-out scores because some model cannot predict them."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.held_out import Split
from akaike.core.sample import Sample, SampleSummary
from akaike.criteria.criterion import Criterion, Statistic
from akaike.data.columns import LabelColumn
from akaike.runtime.arrays import Bools, Floats
from akaike.runtime.errors import format_count, format_list
lazy from akaike.criteria.scorer import Scorer

#: The maximum fraction of rows that may be excluded from scoring.
MAX_EXCLUDED_FRACTION = 0.1
_MAX_LISTED_ROWS = 5

#: A split and one value for each of its test rows.
FoldValues = tuple[Split, Floats]


def _iter_level_coverage(
    fit: FittedModel, training_counts: Floats
) -> Iterator[tuple[str, LabelColumn, Bools]]:
    """Yield each categorical column's name, its labels and which rows' levels occur in training."""
    for name in filter(fit.sample.table.has_column, fit.predictors):
        if isinstance(column := fit.sample.table.get_column(name), LabelColumn):
            labels = column.take(fit.sample.get_rows().positions)
            yield name, labels, np.bincount(labels.codes + 1, training_counts)[labels.codes + 1] > 0


def _diagnose_failures(fit: FittedModel, split: Split, values: Floats) -> dict[int, str]:
    """Return the causes of failures attributable to the rows. Others count against the model."""
    training_counts = split.get_training_counts(fit.sample.get_rows().counts)
    causes = dict[int, str]()
    rows = split.test[~np.isfinite(values)].tolist()
    for name, labels, seen in _iter_level_coverage(fit, training_counts):
        for row in (row for row in rows if not seen[row]):
            causes[row] = f"no training row has {name} = {labels.levels[labels.codes[row]]!r}"
    if unexplained := [row for row in rows if row not in causes]:
        refitted = fit.refit(training_counts)
        if refitted.k < fit.k or "aliased" in refitted.flags.keys() - fit.flags.keys():
            cause = "the training rows leave a coefficient undetermined"
            causes |= dict.fromkeys(unexplained, cause)
    return causes


def _extend_to_units(causes: dict[int, str], sample: Sample) -> dict[int, str]:
    """Extend `causes` to entire units, because only an entire unit has a likelihood."""
    if sample.clusters is None:
        return causes
    in_same_unit = np.isin(sample.clusters, sample.clusters[list(causes)]) & (sample.counts > 0)
    return dict.fromkeys(np.flatnonzero(in_same_unit).tolist(), "its group has such a row") | causes


class ExcludedRows:
    """The excluded rows, found lazily from a search's full model or from every candidate."""

    def __init__(
        self, get_reference_scorers: Callable[[Criterion], Iterable[Scorer]] | None = None
    ) -> None:
        self._get_reference_scorers = get_reference_scorers
        self._cache: dict[tuple[Statistic, bool], dict[int, str]] = {}

    def get_causes(self, criterion: Criterion) -> dict[int, str]:
        """Return the cause of exclusion by row, or an empty dict if too many rows have one."""
        if self._get_reference_scorers is None or not criterion.is_held_out:
            return {}
        if (key := (criterion.requires, criterion.is_loss)) not in self._cache:
            scorers = self._get_reference_scorers(criterion)
            self._cache[key] = _find_excluded_rows(scorers, criterion)
        return self._cache[key]

    def get_scored_counts(self, criterion: Criterion, sample: Sample) -> Floats:
        """Return the number of scored copies of each row."""
        if not (rows := list(self.get_causes(criterion))):
            return sample.counts
        counts = sample.counts.copy()
        counts[rows] = 0
        return counts

    def get_test_counts(self, criterion: Criterion, split: Split) -> Floats:
        """Return the number of scored copies of each test row of `split`."""
        rows = list(self.get_causes(criterion))
        return split.test_counts * ~np.isin(split.test, rows) if rows else split.test_counts

    def get_notes(self, criteria: Sequence[Criterion], sample: SampleSummary) -> list[str]:
        """Return one note for each set of excluded rows, naming the criteria that exclude it."""
        criteria_by_rows: dict[tuple[tuple[int, str], ...], list[str]] = {}
        for criterion in criteria:
            if causes := self.get_causes(criterion):
                key = tuple(sorted(causes.items()))
                criteria_by_rows.setdefault(key, []).append(criterion.name)
        notes = [
            _format_note(rows, names, sample.get_rows()) for rows, names in criteria_by_rows.items()
        ]
        return notes + sample.get_leakage_notes() * any(c.is_held_out for c in criteria)


def _format_note(causes: Sequence[tuple[int, str]], names: list[str], sample: Sample) -> str:
    descriptions = [
        f"{sample.get_row_name(row)} ({cause})" for row, cause in causes[:_MAX_LISTED_ROWS]
    ]
    descriptions += [f"{len(causes) - _MAX_LISTED_ROWS:,} more"] * (len(causes) > _MAX_LISTED_ROWS)
    return (
        f"{format_count(len(causes), 'row')} cannot be predicted when held out: "
        f"{format_list(descriptions)}. Such rows still train, but under {format_list(names)} "
        "every model is scored on the rest."
    )


def _find_excluded_rows(
    reference_scorers: Iterable[Scorer], criterion: Criterion
) -> dict[int, str]:
    causes: dict[int, str] = {}
    for scorer in reference_scorers:
        fit = scorer.fit
        if not fit.is_usable or "undefined" in fit.flags:
            continue
        for split, values in scorer.iter_failed_folds(criterion):
            causes = _diagnose_failures(fit, split, values) | causes
            if not criterion.is_loss:
                causes = _extend_to_units(causes, fit.sample.get_rows())
            excluded_count = fit.sample.get_rows().counts[list(causes)].sum()
            if excluded_count > MAX_EXCLUDED_FRACTION * fit.sample.n:
                return {}
    return causes
