"""Fast refits of a model, each omitting one row or one group."""

from typing import NamedTuple

import numpy as np

from akaike.models.engine.objective import Objective
from akaike.models.kernels import refits
from akaike.numerics.codes import GRADIENT
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.parallel import Workers, map_on_threads, split_into_blocks


class LikelihoodMaximum(NamedTuple):
    objective: Objective
    #: The indices of the linearly independent parameters.
    columns: Ints
    theta: Floats
    #: The whitening matrix of the Hessian.
    root: Floats

    def refit_omitting(
        self,
        units: list[Ints],
        starts: Floats,
        workers: Workers,
        multistart_threshold: float,
        with_loss: bool = False,
    ) -> tuple[Floats, Floats]:
        """Refit without each set of rows in `units`, starting from `starts`.

        Return the parameters and the results of the `refit_without_units` kernel. One copy of a
        single row is omitted, or the whole of a group.
        """
        objective = self.objective
        columns = self.columns
        sample = self.objective.response.sample.get_rows()
        root = self.root[columns]
        coefs = np.ascontiguousarray(starts[:, columns])
        inverse_hessian = root @ root.T
        results = np.empty((len(units), 2))
        sorted_indices = (
            np.arange(len(sample))
            if objective.row_order is None
            else np.argsort(objective.row_order)
        )
        removed_counts = sample.loo_counts if sample.clusters is None else sample.counts

        def refit_block(unit_slice: slice) -> None:
            minimiser = objective.make_minimiser(len(columns), private=True)
            rows = np.concatenate(units[unit_slice])
            unit_starts = np.cumsum([0, *map(len, units[unit_slice])])
            minimiser.evaluate(columns, self.theta[columns], GRADIENT)
            refits.refit_without_units(
                minimiser.solver._replace(multistart_threshold=multistart_threshold),
                columns,
                inverse_hessian,
                minimiser.counts,
                (unit_starts, sorted_indices[rows], removed_counts[rows]),
                (inverse_hessian.copy(), minimiser.memory.copy(), minimiser.memory),
                coefs[unit_slice],
                results[unit_slice],
                with_loss,
            )

        block_size = int(np.clip(0.005 / objective.estimate_seconds_per_pass(), 4, 500))
        map_on_threads(refit_block, split_into_blocks(len(units), block_size), workers)
        thetas = np.zeros(starts.shape)
        thetas[:, columns] = coefs
        return thetas, results

    def compute_held_out_etas(
        self,
        rows: Ints,
        starts: Floats,
        leverage: Floats,
        workers: Workers,
        multistart_threshold: float = 0.0,
    ) -> Floats:
        """Return leave-one-out predictors of independent `rows`; NaN if a full refit is needed."""
        layout, offsets = self.objective.layout, self.objective.design.offsets
        thetas, results = self.refit_omitting(
            list(rows[:, None]), starts, workers, multistart_threshold
        )
        terms = thetas.T * layout.get_parameter_columns(self.objective.matrix[:, rows])
        etas = np.array([terms[indices].sum(axis=0) for indices in layout.columns[:-1]])
        etas += offsets[:, rows] if offsets.size else 0
        # A row that alone identifies a parameter leaves it unidentified when omitted.
        has_low_leverage = np.abs(leverage[rows]) < 0.99
        reliable = layout.is_regular_status(results[:, refits.STATUS]) & has_low_leverage
        return np.where(reliable, etas, np.nan)
