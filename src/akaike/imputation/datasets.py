"""The imputed datasets of a table, and their re-imputation from a subset of its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from typing import Self, cast

import numpy as np
lazy from scipy.special import logsumexp

from akaike.core.frame import ModelFrame
from akaike.core.sample import SampleSummary
from akaike.data.stacked import StackedTable
from akaike.data.table import Table
from akaike.data.views import FilledTable
from akaike.imputation.chains import ImputationProblem
from akaike.imputation.variables import ImputedTable
from akaike.runtime.arrays import ALL, Floats, Ints, RowIndexer
from akaike.runtime.parallel import Workers

_MAX_CACHED_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class Imputer:
    problem: ImputationProblem
    dataset_count: int
    seed: int
    workers: Workers
    #: Draws are cached, because all models of a ranking request the same folds.
    _cache: dict[bytes, dict[str, Floats]] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cache": {}}

    def impute(self, counts: Floats, ignore_response: bool) -> dict[str, Floats]:
        """Return the cached result of `ImputationProblem.impute`."""
        key = blake2b(counts.tobytes() + bytes(ignore_response)).digest()
        if (draws := self._cache.get(key)) is None:
            draws = self.problem.impute(
                counts, ignore_response, self.dataset_count, self.seed, self.workers
            )
            if len(self._cache) * sum(v.size for v in draws.values()) < _MAX_CACHED_VALUES:
                self._cache[key] = draws
        return draws


@dataclass(frozen=True, eq=False)
class ImputedDatasets:
    """M imputed datasets of n rows each."""

    #: The input data.
    source: Table
    #: For each dataset, its row indices in `source`.
    rows: Ints
    #: The counts, notes and random terms of one dataset.
    template: ModelFrame
    #: None for user-supplied datasets.
    imputer: Imputer | None = None
    #: By column, the imputed values: datasets × missing rows.
    draws: Mapping[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def imputed_counts(self) -> dict[str, int]:
        """The number of imputed values by column. Empty for user-supplied datasets."""
        return {name: values.shape[1] for name, values in self.draws.items()}

    @cached_property
    def _table(self) -> Table:
        if self.imputer is None:
            return FilledTable(self.source, self.rows.ravel(), {})
        imputed = {}
        for variable in (v for v in self.imputer.problem.variables if v.name in self.draws):
            values = np.tile(variable.values, (len(self), 1))
            values[:, variable.missing_rows] = self.draws[variable.name]
            imputed[variable] = values.ravel()
        rows = np.tile(np.arange(self.rows.shape[1]), len(self))
        return ImputedTable(self.template.table, rows, imputed)

    @property
    def input_table(self) -> Table:
        """The input rows in use: with their missing values, or from every supplied dataset."""
        return self.stacked_frame.table if self.imputer is None else self.template.table

    def get_dataset_rows(self, dataset_index: int) -> Ints:
        """Return the row indices of dataset `dataset_index` in the stacked data."""
        row_count = int(self.rows.shape[1])
        return np.arange(dataset_index * row_count, (dataset_index + 1) * row_count)

    def to_stacked_rows(self, rows: RowIndexer) -> Ints:
        """Return the indices in the stacked data of `rows` in every dataset."""
        row_count = self.rows.shape[1]
        return np.ravel(np.arange(row_count)[rows] + row_count * np.arange(len(self))[:, None])

    def to_stacked_counts(self, counts: Floats) -> Floats:
        """Convert the `counts` of one dataset to those of the stacked data."""
        return np.tile(counts / len(self), len(self))

    @cached_property
    def frames(self) -> list[ModelFrame]:
        tables = (self._table.take(self.get_dataset_rows(index)) for index in range(len(self)))
        return [replace(self.template, table=table, positions=ALL) for table in tables]

    @cached_property
    def stacked_frame(self) -> ModelFrame:
        """The stacked datasets, with separate groups and risk sets, and row weights of 1 / M."""
        table = self._table
        table.dataset_indices = np.repeat(np.arange(len(self)), self.rows.shape[1])
        counts, row_weight = self.to_stacked_counts(self.template.counts), 1 / len(self)
        return replace(
            self.template, table=table, positions=ALL, counts=counts, count_unit=row_weight
        )

    def pool_log_densities(self, log_densities: Floats, axis: int = 0) -> Floats:
        """Pool `log_densities` over the datasets along `axis`.

        With an imputer, this is the log of the mixture density over the unknown missing values.
        User-supplied datasets are each treated as observed, so their log densities are averaged.
        """
        if self.imputer is None:
            return np.asarray(log_densities.mean(axis=axis))
        return np.asarray(logsumexp(log_densities, axis=axis) - np.log(log_densities.shape[axis]))

    def list_tables(self) -> list[Table]:
        return [frame.table for frame in self.frames]

    def append_held_out_rows(self, other: Table) -> Table:
        """Return the datasets, each followed by the rows of `other`: scored but not fitted."""
        appended_rows = self.rows.size + np.arange(len(other))
        dataset_rows = map(self.get_dataset_rows, range(len(self)))
        rows = np.array([np.r_[fitted_rows, appended_rows] for fitted_rows in dataset_rows])
        table = FilledTable(StackedTable(self._table, other), rows.ravel(), {})
        table.dataset_indices = np.repeat(np.arange(len(self)), rows.shape[1])
        table.held_out = np.flatnonzero(rows >= self.rows.size)
        return table

    def reimpute(self, counts: Floats, ignore_response: bool = False) -> Self:
        """Impute from the rows with positive `counts`. User-supplied datasets are unchanged."""
        if self.imputer is None:
            return self
        return replace(self, draws=self.imputer.impute(counts, ignore_response))

    def with_response(self, y: Floats) -> Self:
        """Return a copy with the response `y`, which takes effect on the next `reimpute`."""
        if self.imputer is None:
            return self
        problem = self.imputer.problem
        problem = replace(problem, models=[model.with_response(y) for model in problem.models])
        return replace(self, imputer=replace(self.imputer, problem=problem))


def get_imputed_datasets(data: ModelFrame | SampleSummary) -> ImputedDatasets | None:
    """Return the imputed datasets of `data`, with the members that `ImputedData` omits."""
    return cast(ImputedDatasets | None, data.imputed_datasets)
