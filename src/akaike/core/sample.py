"""The rows that all models of a ranking share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from akaike.data.table import Table
from akaike.runtime.arrays import ALL, Floats, Ints, RowIndexer
from akaike.runtime.errors import InputError, UnavailableError

_MAX_EXPANDED_ROWS = 20_000_000
NO_INDEPENDENT_UNITS = (
    "its groups cross, so it has no independent units. Score it by a loss such as cv_mse, with "
    "cv=ak.Folds(groups=...)"
)

ROWS_REQUIRED_MESSAGE = "that requires the rows in memory, but the data are a Dask frame"


class ImputedData(Protocol):
    """The datasets that result from imputing the missing values of a sample."""

    def __len__(self) -> int: ...

    @property
    def source(self) -> Table:
        """The data as the user gave them."""

    @property
    def imputer(self) -> object | None:
        """The procedure that imputes again; None if the user supplied the datasets."""

    @property
    def imputed_counts(self) -> dict[str, int]:
        """The number of imputed values in each column."""

    def list_tables(self) -> list[Table]: ...


class Subjects(NamedTuple):
    """The clusters of rows that standard errors treat as independent."""

    #: The name of the identifier column.
    name: str
    codes: Ints

    def count_present(self, counts: Floats) -> int:
        """Return the number of subjects that have a row with a nonzero count."""
        return int(np.count_nonzero(np.bincount(self.codes, counts)))


class SampleSummary(ABC):
    """The properties of a sample that do not require its rows, which may be on a cluster.

    `Sample` documents the attributes.
    """

    table: Table
    response: str
    levels: tuple[Hashable, ...]
    #: None also if the rows are not in memory.
    y: Floats | None = None
    strata: Ints | None = None
    copies_grouped: bool = False
    clusters: Ints | None = None
    crossed: bool = False
    subjects: Subjects | None = None
    count_unit: float = 1.0
    dropped_count: int = 0
    imputed_datasets: ImputedData | None = None

    @abstractmethod
    def get_rows(self) -> Sample:
        """Return the sample with its rows, or raise `UnavailableError` if not in memory."""

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def n(self) -> int:
        """The number of observations: the sum of the frequencies."""

    @property
    def effective_n(self) -> int:
        """The sample size in penalties."""
        return self.n

    @property
    @abstractmethod
    def active_row_count(self) -> int: ...

    @property
    @abstractmethod
    def is_censored(self) -> bool:
        """Whether the response is an interval for each row."""

    @property
    @abstractmethod
    def n_censored(self) -> float: ...

    @property
    @abstractmethod
    def is_binary(self) -> bool: ...

    @property
    def is_grouped(self) -> bool:
        """Whether the rows are dependent."""
        return self.crossed or self.clusters is not None

    def get_leakage_notes(self) -> list[str]:
        """Return the notes on data leakage that apply to any held-out score."""
        if self.imputed_datasets is None or self.imputed_datasets.imputer is not None:
            return []
        return [
            "The tables were completed elsewhere, so it was not possible to impute inside each "
            "training set. Held-out rows may have been filled from their own response, which "
            "flatters their scores. Give the table with its gaps, and missing='impute'."
        ]


@dataclass(frozen=True, eq=False)
class Sample(SampleSummary):
    """Rows of a table, with the frequency of each.

    `counts` holds the user's frequencies, a training fold (0 for a held-out row) or a bootstrap
    resample. A refitted model therefore retains every row and can score the held-out ones.
    """

    table: Table
    counts: Floats
    #: The untransformed response (for binomial, the proportion), if the model has one.
    y: Floats | None = None
    #: The name of the response, for messages.
    response: str = ""
    #: The positions of the rows in the table.
    positions: RowIndexer = field(default_factory=lambda: ALL)
    #: True in a bootstrap resample, where the copies of a row are held out as one observation.
    copies_grouped: bool = False
    #: The levels of a categorical response. `y` then holds level indices, and a mean holds the
    #: probability of each level along its last axis.
    levels: tuple[Hashable, ...] = ()
    #: For a censored response: each row's lower bound, upper bound and entry time; infinite if
    #: open.
    endpoints: Floats | None = None
    #: For a partial likelihood: each row's stratum.
    strata: Ints | None = None
    #: With random effects: each row's outermost group, which is the independent unit.
    clusters: Ints | None = None
    #: Whether the groupings are crossed, so that there is no independent unit.
    crossed: bool = False
    #: Set if standard errors are cluster-robust.
    subjects: Subjects | None = None
    #: The unit of which every count is a multiple, if the rows stack several versions of the data.
    count_unit: float = 1.0
    #: The number of rows dropped for missing values, if at least a tenth were; otherwise 0.
    dropped_count: int = 0
    #: All imputed datasets, if `table` is the first of several.
    imputed_datasets: ImputedData | None = None

    def get_rows(self) -> Self:
        return self

    @property
    def is_censored(self) -> bool:
        return self.endpoints is not None

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def n(self) -> int:
        return round(float(self.counts.sum()))

    @cached_property
    def effective_n(self) -> int:
        """The sample size in penalties: for a partial likelihood, the number of events."""
        if self.strata is None or self.endpoints is None:
            return self.n
        return round(float(self.counts @ (self.endpoints[1] < np.inf)))

    @property
    def active_row_count(self) -> int:
        """The number of rows with a nonzero count."""
        return int(np.count_nonzero(self.counts))

    @property
    def n_censored(self) -> float:
        if self.endpoints is None:
            return 0.0
        return float(self.counts @ (self.endpoints[0] < self.endpoints[1]))

    @property
    def index(self) -> pd.Index:
        return self.table.index[self.positions]

    @property
    def is_binary(self) -> bool:
        if self.y is None or self.levels:
            return False
        return bool(np.all((self.y == 0) | (self.y == 1)))

    @property
    def loo_counts(self) -> Floats:
        """The number of copies of each row that leave-one-out removes."""
        return self.counts if self.copies_grouped else np.ones(len(self))

    def get_unit_codes(self) -> Ints:
        """Return each row's independent unit, or raise `UnavailableError` if there are none."""
        if self.crossed:
            raise UnavailableError(NO_INDEPENDENT_UNITS)
        return np.arange(len(self)) if self.clusters is None else self.clusters

    def get_within_cluster_counts(self) -> Floats:
        """Return the count of each row within one copy of its cluster."""
        counts = self.counts / self.count_unit
        return np.minimum(counts, 1) if self.copies_grouped else counts

    def get_observed(self, rows: RowIndexer = ALL) -> Floats:
        """Return the values that a mean predicts: `y`, one-hot encoded if categorical."""
        assert self.y is not None
        y = self.y[rows]
        return 1.0 * (y[:, None] == np.arange(len(self.levels))) if self.levels else y

    def get_unit_counts(self) -> Floats:
        """Return the multiplicity of each unit, such as 2 if a resample drew it twice."""
        unit_codes = self.get_unit_codes()
        unit_sizes = np.bincount(unit_codes, self.get_within_cluster_counts())
        unit_totals = np.bincount(unit_codes, self.counts)
        return np.asarray(unit_totals / np.where(unit_sizes > 0, unit_sizes, 1))

    def with_units_of(self, other: Sample) -> Self:
        """Return a copy with the independent units of `other`, a sample of the same rows."""
        return replace(self, clusters=other.clusters, crossed=other.crossed)

    def build_nan_array(self, quantity: object, rows: RowIndexer = ALL) -> Floats:
        """Return a NaN array with the shape of `quantity` (`mean` or `log_density`) in `rows`."""
        level_shape = (len(self.levels),) if self.levels and quantity == "mean" else ()
        return np.full((len(self.counts[rows]), *level_shape), np.nan)

    def get_row_name(self, row: int) -> str:
        return self.table.format_row(int(np.arange(len(self.table))[self.positions][row]))

    def with_frequencies(self, counts: Floats) -> Self:
        return replace(self, counts=counts)

    def get_expanded_indices(self) -> Ints:
        """Return the row indices, each repeated according to its count."""
        if self.n > _MAX_EXPANDED_ROWS:
            raise InputError(
                f"This operation expands `frequencies` to {self.n:,} rows, "
                f"and the limit is {_MAX_EXPANDED_ROWS:,}."
            )
        return np.repeat(np.arange(len(self)), self.counts.astype(np.intp))

    def take(self, rows: Ints) -> Self:
        """Return the sample of `rows`, each with a count of 1."""
        positions = np.arange(len(self.table))[self.positions][rows]
        row_arrays = {
            name: getattr(self, name) for name in ("y", "endpoints", "strata", "clusters")
        }
        replacements = {
            name: array[..., rows] for name, array in row_arrays.items() if array is not None
        }
        if self.subjects is not None:
            replacements["subjects"] = self.subjects._replace(codes=self.subjects.codes[rows])
        return replace(self, counts=np.ones(len(rows)), positions=positions, **replacements)

    def compute_total(self, values: Floats) -> float:
        """Compute the count-weighted sum of `values`, ignoring zero-count rows even if NaN."""
        with np.errstate(invalid="ignore"):
            total = float(np.einsum("i,i", self.counts, values))
        if np.isfinite(total):
            return total
        has_count = self.counts > 0
        with np.errstate(invalid="ignore"):
            return float(np.sum(self.counts[has_count] * values[has_count]))
