"""Gibbs updates of missing values, from a covariate model times the outcome likelihood."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from akaike.data.table import Table
from akaike.imputation.columns import ColumnModel
from akaike.imputation.covariates import (
    LinearModel,
    LogisticModel,
    NormalMixture,
    RandomIntercepts,
    compute_gram,
    compute_ridge,
)
from akaike.imputation.outcome import ConditionalLikelihood, OutcomeModel
from akaike.imputation.sampling import (
    LogLikelihood,
    draw_category,
    sum_by_group,
    update_with_normal_prior,
    update_with_prior_proposals,
    wrap_for_subsets,
)
from akaike.imputation.variables import Variable
from akaike.runtime.arrays import ALL, Floats, Ints, RowIndexer

_PRIOR_PROPOSAL_COUNT = 3
# Missing values of a row also move jointly if the least eigenvalue of their precision matrix,
# scaled to a unit diagonal, is below this. For two columns that is a partial correlation of 0.8.
_MAX_JOINT_EIGENVALUE = 0.2


class ChainState:
    """The completed values of several chains, and the features of their covariate models."""

    def __init__(
        self,
        table: Table,
        outcome: OutcomeModel,
        fixed_features: Floats,
        initial: dict[ColumnModel, Floats],
    ) -> None:
        self.table, self.outcome, self.chain_count = table, outcome, outcome.etas.shape[1]
        self.counts = outcome.response.sample.counts
        self.values = {c.variable: np.tile(v, (self.chain_count, 1)) for c, v in initial.items()}
        blocks = [fixed_features, *(column.encode(values) for column, values in initial.items())]
        ends = np.cumsum([len(block) for block in blocks]).tolist()
        self.spans = dict(zip(initial, map(slice, ends, ends[1:], strict=False), strict=True))
        self.features = np.tile(np.vstack(blocks), (self.chain_count, 1, 1))
        self.gram = compute_gram(self.features[:1], self.counts).repeat(self.chain_count, axis=0)

    def build_conditional_likelihood(
        self, columns: Sequence[ColumnModel], rows: Ints
    ) -> ConditionalLikelihood:
        variables = [column.variable for column in columns]
        return ConditionalLikelihood(self.outcome, self.table, self.values, variables, rows)

    def assign_values(self, column: ColumnModel, rows: Ints, values: Floats) -> None:
        span, features = self.spans[column], self.features
        self.values[column.variable][:, rows] = values
        features[:, span, rows] = column.encode(values)
        self.gram[:, :, span] = features @ (features[:, span] * self.counts).mT
        self.gram[:, span] = self.gram[:, :, span].mT


class _ImputationUnitLikelihood:
    """The outcome's likelihood in the value of each chain and unit of one column."""

    def __init__(self, state: ChainState, column: ColumnModel) -> None:
        self._state, self._column = state, column
        self._row_likelihood = state.build_conditional_likelihood([column], column.rows)
        self.current = state.values[column.variable][:, column.unit_rows]
        self._coupling, self.is_normal = None, self._row_likelihood.is_normal
        self.evaluate: LogLikelihood = self._evaluate_rows
        if column.group_codes is not None:
            self._coupling = state.outcome.find_coupling(column.variable.name, column.group_codes)
            self._groups = column.group_codes[column.unit_rows]
            self.evaluate = wrap_for_subsets(self._evaluate_groups, self.current)

    def _evaluate_rows(self, values: Floats, cells: RowIndexer) -> Floats:
        return self._row_likelihood.evaluate({self._column.variable: values}, cells)

    def _sum_by_unit(self, values: Floats) -> Floats:
        chain_count, unit_count = self.current.shape
        return sum_by_group(values.reshape(chain_count, -1), self._column.units, unit_count)

    def _compute_effect_shifts(self, eta: Floats) -> Floats:
        assert self._coupling is not None
        gains = self._coupling.gains[:, self._column.rows].ravel()
        return self._sum_by_unit(gains * (self._row_likelihood.etas[0] - eta))

    def _evaluate_groups(self, values: Floats) -> Floats:
        column, coupling = self._column, self._coupling
        assignment = {column.variable: values[:, column.units].ravel()}
        if coupling is None:
            return self._sum_by_unit(self._row_likelihood.evaluate(assignment, ALL))
        shifts = self._compute_effect_shifts(self._row_likelihood.compute_etas(assignment)[0])
        eta_shift = (coupling.slopes[:, column.rows] * shifts[:, column.units]).ravel()
        logliks = self._sum_by_unit(self._row_likelihood.evaluate(assignment, ALL, eta_shift))
        logliks -= (coupling.effects[:, self._groups] + shifts) ** 2 / 2
        return np.where(np.isnan(logliks), -np.inf, logliks)

    def draw_choice(self, choices: Floats, log_prior: Floats, rng: np.random.Generator) -> Floats:
        """Make a Gibbs draw among `choices`. It and `log_prior` are choices × cells."""
        log_posterior = log_prior + np.array([self.evaluate(choice, ALL) for choice in choices])
        drawn = choices[draw_category(log_posterior, rng), np.arange(choices.shape[1])]
        return np.where(np.isfinite(log_posterior).any(axis=0), drawn, self.current.ravel())

    def commit(self, values: Floats) -> None:
        column = self._column
        values = values.reshape(self.current.shape)[:, column.units]
        assignment = {column.variable: values.ravel()}
        self._row_likelihood.commit(assignment)
        self._state.assign_values(column, column.rows, values)
        if self._coupling is not None:
            shifts = np.zeros(self._coupling.effects.shape)
            etas = self._row_likelihood.compute_etas(assignment)
            shifts[:, self._groups] = self._compute_effect_shifts(etas[0])
            self._coupling.apply(shifts)


class ColumnUpdate:
    """A Gibbs update of one column's covariate model and then of its missing values."""

    def __init__(self, state: ChainState, column: ColumnModel, groupings: Sequence[Ints]) -> None:
        self._state, self._column, span = state, column, state.spans[column]
        self._predictors = np.delete(np.arange(state.features.shape[1]), span)
        if column.group_codes is not None:  # Only coarser groups can have an intercept.
            groupings = [codes for codes in groupings if codes.max() < column.group_codes.max()]
        make_intercepts = partial(RandomIntercepts, groupings, state.chain_count)
        #: The values that have a point probability, except the last value of a discrete column.
        self._thresholds = np.array([] if column.point_mass is None else [column.point_mass])
        self._support = np.unique(column.values[column.observed_rows])
        self.update: Callable[[np.random.Generator], float] = self._update_continuous
        if column.variable.is_discrete or len(self._support) < 3:
            self._thresholds, self.update = self._support[:-1], self._update_discrete
        self._logistic_models = [LogisticModel(make_intercepts()) for _ in self._thresholds]
        self._linear_model = LinearModel(span.stop - 1, self._predictors, make_intercepts())
        self._mixture = None if column.has_normal_errors else NormalMixture()
        self._latent: Floats | None = None

    def _draw_log_probabilities(self, rng: np.random.Generator) -> Floats:
        """Draw the log probability of each threshold and then of any greater value.

        The probabilities follow a continuation-ratio model.
        """
        column, features = self._column, self._state.features.take(self._predictors, axis=1)
        values = self._state.values[column.variable]
        log_probabilities = [np.zeros(len(values) * len(column.unit_rows))]
        for threshold, model in zip(self._thresholds, self._logistic_models, strict=True):
            weights = column.weights * (values >= threshold)
            log_odds = model.draw_log_odds(features, 1.0 * (values > threshold), weights, rng)
            log_odds = log_odds[:, column.unit_rows].ravel()
            log_stop = log_probabilities.pop() - np.logaddexp(0, log_odds)
            log_probabilities += [log_stop, log_stop + log_odds]
        return np.array(log_probabilities)

    def _update_discrete(self, rng: np.random.Generator) -> float:
        likelihood = _ImputationUnitLikelihood(self._state, self._column)
        log_prior = self._draw_log_probabilities(rng)
        choices = np.broadcast_to(self._support[:, None], log_prior.shape)
        likelihood.commit(likelihood.draw_choice(choices, log_prior, rng))
        return 0.0

    def _update_continuous(self, rng: np.random.Generator) -> float:
        """Update a continuous column and return the mean log residual sd.

        A cell at the point mass retains a latent continuous value, drawn from the prior, as the
        alternative to the point mass (Carlin and Chib, 1995).
        """
        state, column, mixture = self._state, self._column, self._mixture
        likelihood = _ImputationUnitLikelihood(state, column)
        feature_index = state.spans[column].stop - 1
        weights, gram = column.weights, state.gram
        if column.point_mass is not None:
            weights = weights * (state.values[column.variable] != column.point_mass)
        if weights is not state.counts:
            gram = compute_gram(state.features, weights)
        means, sd = self._linear_model.draw(state.features, weights, gram, rng)
        mean = means[:, column.unit_rows]
        latent = state.features[:, feature_index, column.unit_rows]
        has_latent = column.point_mass is not None or column.min_integer is not None
        if has_latent and self._latent is not None:
            latent = self._latent
        is_mass = (likelihood.current == column.point_mass).ravel()

        def evaluate(proposal: Floats, cells: RowIndexer) -> Floats:
            values = column.decode(proposal)
            logliks = likelihood.evaluate(values, cells)
            return np.where(is_mass[cells] & np.isfinite(values), 0.0, logliks)

        shift, factor = np.zeros(mean.shape), np.ones(mean.shape)
        if mixture is not None:
            mixture.update((state.features[:, feature_index] - means) / sd, weights, rng)
            shift, factor = mixture.draw_conditional_parameters((latent - mean) / sd, rng)
        prior = (mean + sd * shift).ravel(), (sd * factor).ravel()
        is_normal = likelihood.is_normal and column.scale.power == 1 and not has_latent
        drawn = update_with_normal_prior(latent.ravel(), *prior, evaluate, rng, is_normal)
        if mixture is not None:
            errors = [mixture.draw(mean.shape[1], rng) for _ in range(_PRIOR_PROPOSAL_COUNT)]
            proposals = (mean + sd * np.array(errors)).reshape(len(errors), -1)
            drawn = update_with_prior_proposals(drawn, proposals, evaluate, rng)
        self._latent, values = drawn.reshape(mean.shape), column.decode(drawn)
        # Decoding rounds, which could move an unchanged value out of the formula's domain.
        values = np.where((drawn == latent.ravel()) & ~is_mass, likelihood.current.ravel(), values)
        if column.point_mass is not None:
            choices = np.array([np.full(len(values), column.point_mass), values])
            values = likelihood.draw_choice(choices, self._draw_log_probabilities(rng), rng)
        likelihood.commit(values)
        return float(np.log(sd).mean())


class JointUpdate:
    """A joint update of a row's nearly collinear missing values along their principal axis.

    Single-column updates would traverse that axis in steps of the residual sd. The prior is the
    normal distribution that the linear covariate models imply.
    """

    def __init__(self, state: ChainState) -> None:
        self._state = state
        self._columns = [
            column
            for column in state.spans
            if not column.variable.is_discrete
            and all(v is None for v in (column.group_codes, column.point_mass, column.min_integer))
        ]
        self._indices = np.array([state.spans[column].start for column in self._columns], np.intp)
        masks = np.array([np.isnan(column.values) for column in self._columns], dtype=bool).T
        self._rows = np.flatnonzero(masks.sum(axis=-1) > 1)
        self._masks = masks[self._rows]

    def _find_directions(self, precision: Floats) -> tuple[Ints, Floats]:
        """Return the rows that need a joint update, and its direction (rows × columns)."""
        scales = np.diag(precision) ** -0.5
        scaled = precision * np.outer(scales, scales)
        # By Cauchy's interlacing theorem, no submatrix has a lower eigenvalue.
        if np.linalg.eigvalsh(scaled)[0] >= _MAX_JOINT_EIGENVALUE:
            return self._rows[:0], scaled[:0]
        directions, sizes = np.zeros(self._masks.shape), self._masks.sum(axis=1)
        for size in np.unique(sizes):
            rows = np.flatnonzero(sizes == size)
            indices = np.nonzero(self._masks[rows])[1].reshape(-1, size)
            eigenvalues, vectors = np.linalg.eigh(scaled[indices[:, :, None], indices[:, None]])
            is_collinear = eigenvalues[:, :1] < _MAX_JOINT_EIGENVALUE
            directions[rows[:, None], indices] = vectors[:, :, 0] * is_collinear
        needs_update = directions.any(axis=1)
        return self._rows[needs_update], directions[needs_update] * scales

    def update(self, rng: np.random.Generator) -> float:
        if not len(self._rows):
            return 0.0
        state, indices = self._state, self._indices
        row_count, width = state.counts.sum(), state.gram.shape[1]
        ridge = compute_ridge(width, row_count) * np.eye(width)
        precision = row_count * np.linalg.inv(state.gram + ridge)[:, indices]
        rows, directions = self._find_directions(precision[:, :, indices].mean(axis=0))
        if not len(rows):
            return 0.0
        features = state.features[:, :, rows]
        curvature = np.sum(directions @ precision[:, :, indices] * directions, axis=2).ravel()
        slope = np.sum((precision @ features) * directions.T, axis=1).ravel()
        trajectories = {
            column: (
                state.values[column.variable][:, rows].ravel(),
                features[:, index].ravel(),
                np.tile(direction, state.chain_count),
            )
            for column, index, direction in zip(self._columns, indices, directions.T, strict=True)
            if direction.any()
        }
        likelihood = state.build_conditional_likelihood(list(trajectories), rows)

        def compute_values(steps: Floats, cells: RowIndexer) -> dict[Variable, Floats]:
            return {
                column.variable: np.where(
                    steps * direction[cells] == 0,
                    values[cells],
                    column.decode(encoded[cells] + steps * direction[cells]),
                )
                for column, (values, encoded, direction) in trajectories.items()
            }

        def evaluate(steps: Floats, cells: RowIndexer) -> Floats:
            return likelihood.evaluate(compute_values(steps, cells), cells)

        prior = -slope / curvature, curvature**-0.5
        steps = update_with_normal_prior(np.zeros(len(slope)), *prior, evaluate, rng)
        likelihood.commit(assignment := compute_values(steps, ALL))
        for column in trajectories:
            state.assign_values(column, rows, assignment[column.variable].reshape(-1, len(rows)))
        return 0.0
