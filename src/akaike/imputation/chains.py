"""Imputation by SMC-FCS (Bartlett, Seaman, White and Carpenter, 2015).

A sweep draws the analysis model's parameters. It then draws each incomplete column from its
regression on the other predictors, times the analysis model's likelihood.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from akaike.core.designs import PredictorDesigns
from akaike.core.frame import ModelFrame
from akaike.core.response import Response
from akaike.data.table import Table
from akaike.formula.evaluate import SPLINES
from akaike.formula.formula import Formula
from akaike.formula.layouts import PartLayouts
from akaike.formula.syntax import Node
from akaike.imputation.analysis import AnalysisModel, select_analysis_model
from akaike.imputation.columns import (
    BoxCoxScale,
    ColumnModel,
    build_column_model,
    select_distribution,
)
from akaike.imputation.identities import enforce_identities
from akaike.imputation.outcome import DomainEvaluator, OutcomeModel, find_dependencies
from akaike.imputation.updates import ChainState, ColumnUpdate, JointUpdate
from akaike.imputation.variables import ImputedTable, Variable
from akaike.numerics.qr import compute_column_basis
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.parallel import SERIAL, Workers, create_rng, map_on_threads, split_into_blocks

# After burn-in, sweeps continue until the autocorrelation with the last burn-in state falls to
# about this value.
_MAX_AUTOCORRELATION = 0.02
_MIN_SWEEPS, _MAX_SWEEPS = 5, 200
_MAX_INITIAL_ATTEMPTS = 200
_BATCH_VALUES = 2**20
# Folds and resamples use the first random streams of a seed.
_FIRST_STREAM = 2**40


def _find_expressions(formula: Formula) -> Iterator[Node]:
    """Yield the numeric expressions of `formula` that must be finite."""
    for node in formula.iter_nodes():
        argument = node.children[0] if node.is_call("C", "factor", "poly", *SPLINES) else node
        if argument.kind != "name":
            yield argument


def _draw_initial_values(
    columns: Sequence[ColumnModel], frame: ModelFrame, formulas: Sequence[Formula], seed: int
) -> tuple[dict[ColumnModel, Floats], Table]:
    """Draw from the observed values, redrawing any row where an expression is not finite.

    Later attempts rescale the draws at random, because `log(x - z)` may require an x outside the
    observed range.
    """
    rng, row_count = create_rng(seed, _FIRST_STREAM - 1), len(frame.counts)
    expressions = {node for formula in formulas for node in _find_expressions(formula)}
    initial, is_valid = {c: c.values.copy() for c in columns}, np.zeros(row_count, dtype=bool)
    for attempt in range(_MAX_INITIAL_ATTEMPTS):
        for column, values in initial.items():
            drawn = column.values[rng.choice(column.observed_rows, len(column.unit_rows))]
            is_continuous = not column.variable.is_discrete and column.min_integer is None
            if is_continuous and 2 * attempt >= _MAX_INITIAL_ATTEMPTS:
                origin = column.point_mass or 0.0
                drawn = origin + (drawn - origin) * rng.lognormal(size=len(drawn))
            is_pending = np.isin(column.units, column.units[~is_valid[column.rows]])
            values[column.rows[is_pending]] = drawn[column.units[is_pending]]
        imputed = {column.variable: values for column, values in initial.items()}
        table = ImputedTable(frame.table, np.arange(row_count), imputed)
        evaluator = DomainEvaluator(table, frame.counts, {})
        for node in expressions:
            evaluator.evaluate_finite(node)
        if all((is_valid := evaluator.is_valid)[column.rows].all() for column in columns):
            break
    return initial, table


def _iter_fixed_features(
    variables: Sequence[Variable], response: Response, design: PredictorDesigns
) -> Iterator[Floats]:
    """Yield the fully observed features that the analysis model conditions on."""
    incomplete = {variable.name for variable in variables if len(variable.missing_rows)}
    for variable in (v for v in variables if v.name not in incomplete):
        values = variable.values
        if variable.level_count:
            yield from (1.0 * (values == level) for level in range(1, variable.level_count))
            continue
        yield values
        if values.min() > 0 and np.mean(BoxCoxScale.fit(values).encode(values) ** 3) > 1:
            yield np.log(values)
    for part in design.parts.values():
        dependencies = find_dependencies(part.layout)
        for column, inputs in zip([*part.matrix, part.offset], dependencies, strict=True):
            if column is not None and not inputs & incomplete:
                yield column
    if design.strata is not None:
        yield from (1.0 * (design.strata.codes == i) for i in range(1, len(design.strata)))
    if response.is_weighted:
        yield np.log(response.precision)
    if response.endpoints is not None and np.isfinite(entry := response.endpoints[2]).any():
        yield np.maximum(entry, entry[np.isfinite(entry)].min())


def _standardise_features(features: Iterator[Floats], counts: Floats) -> Floats:
    """Return an intercept and the standardised, linearly independent `features`.

    Only the rows with positive `counts` determine the scales and the rank.
    """
    is_training = counts > 0
    matrix = np.array(
        [np.ones(len(counts)), *(BoxCoxScale.fit(v[is_training]).encode(v) for v in features)]
    )
    root = np.linalg.qr(matrix[:, is_training].T, mode="r")
    return matrix[compute_column_basis(root, 1e-7).independent_columns]


def _select_distributions(
    initial: dict[ColumnModel, Floats], fixed_features: Floats
) -> dict[ColumnModel, Floats]:
    """Select each column's distribution, given the scales of the preceding columns."""
    features = [column.encode(values) for column, values in initial.items()]
    is_complete = np.all([~np.isnan(column.values) for column in initial], axis=0)
    selected = {}
    for index, (column, values) in enumerate(initial.items()):
        predictors = np.vstack([fixed_features, *features[:index], *features[index + 1 :]])
        column = select_distribution(column, predictors, is_complete)
        selected[column], features[index] = values, column.encode(values)
    return selected


@dataclass(frozen=True, eq=False)
class _ImputationSampler:
    table: Table
    response: Response
    design: PredictorDesigns
    fixed_features: Floats
    initial: dict[ColumnModel, Floats]
    groupings: Sequence[Ints]
    ignore_response: bool

    def _count_stationary_sweeps(self) -> float:
        """Return the number of sweeps required after burn-in.

        A chain's autocorrelation equals the fraction of missing information, which is approximated
        from the fraction of incomplete rows.
        """
        is_missing = np.array([np.isnan(column.values) for column in self.initial])
        is_missing = is_missing[:, self.response.sample.counts > 0]
        fraction = (is_missing.mean(axis=1).max() + is_missing.any(axis=0).mean()) / 2
        return max(_MIN_SWEEPS, np.log(_MAX_AUTOCORRELATION) / np.log(max(fraction, 0.01)))

    @np.errstate(all="ignore")
    def run(self, chain_count: int, rng: np.random.Generator) -> dict[str, Floats]:
        """Run `chain_count` chains and return their imputed values by column.

        Burn-in continues while the loss per row of any model decreases by more than its sampling
        noise.
        """
        is_complete = ~np.any([np.isnan(column.values) for column in self.initial], axis=0)
        outcome = OutcomeModel(
            self.response, self.design, chain_count, self.ignore_response, is_complete
        )
        state = ChainState(self.table, outcome, self.fixed_features, self.initial)
        steps: list[Callable[[np.random.Generator], float]]
        steps = [outcome.update_parameters, JointUpdate(state).update]
        steps += [ColumnUpdate(state, c, self.groupings).update for c in state.spans if len(c.rows)]
        tolerance = (0.3 + 2.5 / chain_count**0.5) / self.response.sample.n**0.5
        required_count, stationary_count = self._count_stationary_sweeps(), 0
        losses = np.full(len(steps), np.inf)
        for _ in range(_MAX_SWEEPS):
            previous, losses = losses, np.array([step(rng) for step in steps])
            stationary_count = 0 if (previous - losses > tolerance).any() else stationary_count + 1
            if stationary_count >= required_count:
                break
        return {v.name: values[:, v.missing_rows] for v, values in state.values.items()}


@dataclass(frozen=True, eq=False)
class ImputationProblem:
    #: The rows with their missing values, each with a count of 1.
    frame: ModelFrame
    variables: Sequence[Variable]
    models: Sequence[AnalysisModel]
    #: The codes of the groups of each random term, and of `cluster()`.
    groupings: Sequence[Ints]

    @np.errstate(all="ignore")
    def _build_sampler(
        self, counts: Floats, ignore_response: bool, seed: int
    ) -> _ImputationSampler:
        incomplete = (variable for variable in self.variables if len(variable.missing_rows))
        columns = [build_column_model(variable, counts, self.groupings) for variable in incomplete]
        formulas = [model.formula for model in self.models]
        initial, table = _draw_initial_values(columns, self.frame, formulas, seed)
        frame = replace(self.frame, table=table)
        models = [model.with_frequencies(counts) for model in self.models]
        model = select_analysis_model(models, frame)
        evaluator = frame.build_evaluator()
        layouts = PartLayouts(model.formula, evaluator, separable=False)
        design = PredictorDesigns.from_layouts(layouts, model.response.family, evaluator, SERIAL)
        features = _iter_fixed_features(self.variables, model.response, design)
        fixed_features = _standardise_features(features, counts)
        initial = _select_distributions(initial, fixed_features)
        return _ImputationSampler(
            self.frame.table,
            model.response,
            design,
            fixed_features,
            initial,
            self.groupings,
            ignore_response,
        )

    def impute(
        self, counts: Floats, ignore_response: bool, dataset_count: int, seed: int, workers: Workers
    ) -> dict[str, Floats]:
        """Return the imputed values by column, as datasets × missing rows.

        A row whose count is 0 informs no parameter, and is imputed without its response. If
        `ignore_response`, every row is imputed without its response.
        """
        sampler = self._build_sampler(counts, ignore_response, seed)
        width = max(len(sampler.design.matrix), len(sampler.response.family.predictors))

        def run_batch(chains: slice) -> dict[str, Floats]:
            rng = create_rng(seed, _FIRST_STREAM + chains.start)
            return sampler.run(chains.stop - chains.start, rng)

        batches = split_into_blocks(dataset_count, _BATCH_VALUES // (len(counts) * width))
        results = (
            workers.map(run_batch, batches, "")
            if workers.is_remote
            else map_on_threads(run_batch, batches, workers)
        )
        draws = {name: np.vstack([result[name] for result in results]) for name in results[0]}
        return enforce_identities(draws, self.variables, counts)
