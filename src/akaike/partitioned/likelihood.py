"""The maximum of a likelihood over the partitions of a Dask frame."""

from copy import copy
from typing import NoReturn, cast

import numpy as np

from akaike.models.engine.rows_fit import RowsSolution
from akaike.models.engine.solution import NewtonSolution
from akaike.numerics import codes
from akaike.numerics.minimiser import MinimisationResult
from akaike.partitioned import objective
from akaike.partitioned.objective import PartitionedObjective
from akaike.partitioned.partitions import PartitionFrame
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError


class PartitionedSolution(NewtonSolution[PartitionedObjective]):
    """A solution for independent rows, each of whose steps is a pass over the partitions."""

    #: As in `RowsSolution`. `_solve` raises an error in place of a fit on the boundary.
    has_means_on_boundary = False

    def _solve(self, start: Floats | None) -> MinimisationResult:
        minimum = super()._solve(start)
        if minimum.status == codes.FAILED and self.response.can_reach_boundary:
            self._raise_no_maximum()
        return minimum

    def _record_limits(self, status: int) -> None:
        super()._record_limits(status)
        layout, non_estimable = self.layout, np.setdiff1d(self.retained_columns, self.free)
        is_row_dependent = (layout.design_rows >= 0) | (layout.roles == codes.MEAN)
        if is_row_dependent[non_estimable].any() and not self.objective.has_all_margins:
            self._raise_no_maximum()
        # The row indices of `separation` do not match those of any partition.
        if (separation := self.separation) is not None:
            self.separation = separation._replace(
                rows=separation.rows[:0], vectors=separation.vectors[:, :0]
            )

    def _raise_no_maximum(self) -> NoReturn:
        raise InputError(
            f"{self.formula.text} has no maximum inside the range of the "
            f"{self.response.link.name} link: over {objective.MAX_SEPARATED_ROWS:,} rows are "
            "separated, or some means or a part are on the boundary of their range. This fit is "
            "not supported on a Dask frame. Remove the responsible term or level, which a fit to "
            "an in-memory sample will identify."
        )

    def with_partition(self, part: PartitionFrame) -> RowsSolution:
        """Return the same estimates with the objective of `part`, for its per-row values."""
        solution = cast(RowsSolution, copy(self))
        solution.objective = self.objective.with_partition(part)
        return solution
