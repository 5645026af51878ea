"""The analysis model in several chains, and its likelihood as a function of missing values."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import cast

import numpy as np

from akaike.core.designs import PredictorDesigns
from akaike.core.flags import detect_overdispersion
from akaike.core.random_effects import EffectLayout
from akaike.core.response import Response
from akaike.core.response_spec import is_least_squares, supports_quasi_likelihood
from akaike.data.table import Table
from akaike.formula.design import Design, DesignLayout
from akaike.formula.evaluate import Evaluator, FittedState
from akaike.formula.syntax import Node
from akaike.imputation.posterior import LaplacePosterior, draw_least_squares
from akaike.imputation.sampling import sum_by_group, update_with_normal_prior, wrap_for_subsets
from akaike.imputation.variables import ImputedTable, Variable
from akaike.runtime.arrays import ALL, Bools, Floats, Ints, RowIndexer
lazy from akaike.models.cox.objective import CoxObjective
lazy from akaike.models.mixed.objective import MixedObjective

#: Values of some variables, one for each cell.
Assignment = Mapping[Variable, Floats]

_EFFECT_SWEEPS = 2
_MIN_COMPLETE_ROWS = 10


class DomainEvaluator(Evaluator):
    """An evaluator that records the rows where an expression is not finite, without raising."""

    def __init__(self, table: Table, counts: Floats | None, fitted_state: FittedState) -> None:
        super().__init__(table, ALL, counts, fitted_state)
        self.is_valid = np.ones(self.row_count, dtype=bool)

    def evaluate_finite(self, node: Node) -> Floats:
        values = self.evaluate(node)
        self.is_valid &= (is_finite := np.isfinite(values))
        return values if is_finite.all() else np.where(is_finite, values, 0.0)


def find_dependencies(layout: DesignLayout) -> list[set[str]]:
    """Return the table columns that each design column, and then the offset, depends on."""
    inputs = [set(variable.node.iter_columns()) for variable in layout.variables]
    columns = [set[str]().union(*(inputs[v] for v, _ in powers)) for powers in layout.monomials]
    return [*columns, {name for node in layout.formula.offsets for name in node.iter_columns()}]


def _is_affine(layout: DesignLayout, name: str) -> bool:
    """Return whether every design column is affine in the numeric column `name`."""
    dependents = {
        v for v, variable in enumerate(layout.variables) if name in variable.node.iter_columns()
    }
    return (
        all(layout.variables[v].kind == "number" for v in dependents)
        and all(layout.variables[v].node.kind == "name" for v in dependents)
        and all(power == 1 for powers in layout.monomials for v, power in powers if v in dependents)
        and not any(name in node.iter_columns() for node in layout.formula.offsets)
    )


class _OutcomeDesignBlock:
    """The design of one part or random term in every chain. Its last column is the offset."""

    def __init__(self, design: Design, predictors: list[int], chain_count: int) -> None:
        self.layout, self.predictors = design.layout, predictors
        self._has_offset = design.offset is not None
        offset = np.zeros(design.matrix.shape[1]) if design.offset is None else design.offset
        self.matrices = np.tile(np.vstack([design.matrix, offset]), (chain_count, 1, 1))
        self.dependencies = find_dependencies(design.layout)
        self.is_affine = cache(partial(_is_affine, design.layout))
        #: Chains × `predictors` × columns; for a random term, chains × groups × columns.
        self.coef = np.zeros((chain_count, len(predictors), len(self.dependencies)))
        #: For a random term, each row's group.
        self.codes: Ints | None = None

    def get_design(self, chain: int) -> Design:
        matrix = self.matrices[chain]
        return Design(self.layout, matrix[:-1], matrix[-1] if self._has_offset else None)

    def get_coefficients(self, columns: Ints, chains: Ints, rows: Ints) -> Floats:
        """Return the coefficients as `predictors` × `columns` × cells."""
        coef = self.coef[..., columns]
        if self.codes is None:
            return coef.transpose(1, 2, 0).take(chains, axis=2)
        return coef[chains, self.codes[rows]].T[None]

    def compute_columns(self, columns: Ints, evaluator: Evaluator) -> Floats:
        matrix = self.layout.compute_columns(evaluator, columns[columns < len(self.layout)])
        if len(matrix) == len(columns):
            return matrix
        return np.vstack([matrix, np.asarray(self.layout.compute_offset(evaluator))])


class OutcomeModel:
    """Each chain's design, parameters, random effects and linear predictors."""

    def __init__(
        self,
        response: Response,
        design: PredictorDesigns,
        chain_count: int,
        ignore_response: bool,
        is_complete: Bools,
    ) -> None:
        """Initialise the chains.

        If `ignore_response`, the likelihood is constant wherever the formula is defined.
        """
        self.response, self._design = response, design
        predictors, layout = response.family.predictors, design.layout
        self._parts = {
            name: _OutcomeDesignBlock(
                part, [p for p, eta in enumerate(predictors) if eta.part == name], chain_count
            )
            for name, part in design.parts.items()
        }
        self._terms = [_OutcomeDesignBlock(term.design, [0], chain_count) for term in design.random]
        self.blocks = [*self._parts.values(), *self._terms]
        self._ignores_response = ignore_response or bool(response.unsupported_reason)
        #: The rows whose response informs the draws.
        self.is_informative = (response.sample.counts > 0) & (not self._ignores_response)
        shape = chain_count, len(self.is_informative)
        #: Predictors × chains × rows.
        self.etas = np.zeros((len(predictors), *shape))
        self._theta = np.zeros((chain_count, len(layout)))
        #: For Cox's model, the log of each row's cumulative baseline hazard while at risk.
        self._log_hazards = np.zeros(shape) if response.measure == "partial" else None
        #: Each chain's c-hat, which divides its log-likelihood; 1 without overdispersion.
        self._inflations = np.ones(chain_count)
        self._estimates_inflation = (
            supports_quasi_likelihood(layout.formula, response)
            and response.family.discrete
            and not response.has_single_trials
        )
        # Poor imputations inflate c-hat, which would in turn prevent them from improving. So c-hat
        # is estimated from the complete rows if there are at least `_MIN_COMPLETE_ROWS`.
        self._inflation_counts = response.sample.counts * is_complete
        if self._inflation_counts.sum() < _MIN_COMPLETE_ROWS:
            self._inflation_counts = response.sample.counts
        self._posterior: LaplacePosterior | None = None
        if not (self._ignores_response or is_least_squares(layout.formula, response)):
            self._posterior = LaplacePosterior(response, design)
            self._theta[:] = self._posterior.start
        #: For each random term: the standardised effects (chains × groups × columns), and the
        #: matrices (chains × columns × columns) that map them to coefficients.
        self._effects: list[Floats] = []
        self._loadings: list[Floats] = []

    def compute_log_density(self, etas: Floats, chains: Ints, rows: Ints) -> Floats:
        """Compute each cell's log density given the random effects, up to a constant.

        It is 0 in an uninformative row.
        """
        if self._ignores_response:
            return np.zeros(etas.shape[1:])
        if self._log_hazards is None:
            values = self.response.log_density(list(etas), rows) / self._inflations[chains]
        else:
            assert self.response.endpoints is not None
            is_event = self.response.endpoints[1, rows] < np.inf
            values = is_event * etas[0] - np.exp(etas[0] + self._log_hazards[chains, rows])
        return np.where(self.is_informative[rows], np.where(values < np.inf, values, -np.inf), 0)

    def _compute_all_densities(self, shift: Floats | float) -> Floats:
        """Compute log densities (chains × rows), with `shift` added to the first predictor."""
        etas = self.etas.copy()
        etas[0] += shift
        chains, rows = np.indices(etas.shape[1:]).reshape(2, -1)
        values = self.compute_log_density(etas.reshape(len(etas), -1), chains, rows)
        return values.reshape(etas.shape[1:])

    def _get_designs(self, chain: int) -> PredictorDesigns:
        pairs = zip(self._design.random, self._terms, strict=True)
        return replace(
            self._design,
            parts={name: block.get_design(chain) for name, block in self._parts.items()},
            random=tuple(replace(term, design=block.get_design(chain)) for term, block in pairs),
        )

    def update_parameters(self, rng: np.random.Generator) -> float:
        """Draw from the posterior given each chain's data, and return the mean loss per row."""
        if self._ignores_response:
            return 0.0
        layout, modes = self._design.layout, []
        if self._posterior is None:
            matrices = self._parts[""].matrices
            targets = self.response.values - matrices[:, -1]
            coef, log_variance = draw_least_squares(matrices[:, :-1], targets, self.response, rng)
            self._theta[:, layout.columns[0]] = coef
            self._theta[:, layout.columns[1]] = log_variance[:, None]
            self._update_etas()
            return float(log_variance.mean() / 2)
        losses = np.empty(len(self._theta))
        self._posterior.scale_prior(self._get_designs(0))
        for chain, theta in enumerate(self._theta):
            objective = self._posterior.build_objective(self._get_designs(chain))
            inflation = self._inflations[chain]
            theta[:], losses[chain] = self._posterior.draw(objective, theta, rng, inflation)
            if self._terms:
                modes.append(cast(MixedObjective, objective).compute_state(theta)[1].copy())
            if self._log_hazards is not None:
                objective = cast(CoxObjective, objective)
                # Given `theta`, each step of the baseline is its estimate times a unit exponential.
                terms = objective.compute_terms(theta)
                multipliers = rng.standard_exponential(len(terms.time_index))
                hazards = objective.aggregate_by_row(terms, multipliers)[1]
                log_hazards = np.log(np.maximum(hazards[objective.inverse_order], 0))
                self._log_hazards[chain] = log_hazards - objective.offset_mean
        self._update_etas()
        if self._terms:
            self._draw_effects(np.nan_to_num(modes), rng)
        if self._estimates_inflation:
            self._update_inflations()
        return float(losses.mean() / self.response.sample.n)

    def _update_inflations(self) -> None:
        """Estimate each chain's c-hat from Pearson's statistic.

        At drawn parameters, the statistic has one degree of freedom per row.
        """
        response, counts = self.response, self._inflation_counts
        for chain, etas in enumerate(self.etas.swapaxes(0, 1)):
            residuals = response.values - response.family.mean(response.precision, *etas)
            squares = residuals**2 / response.family.get_fitted_variance(response.precision, *etas)
            chat = np.where(residuals * counts == 0, 0.0, squares) @ counts / counts.sum()
            is_inflated = chat < np.inf and detect_overdispersion(float(chat), counts.sum())
            self._inflations[chain] = chat if is_inflated else 1.0

    def _update_etas(self) -> None:
        """Recompute the linear predictors from the fixed parameters only."""
        layout = self._design.layout
        for p in np.flatnonzero(layout.is_constant).tolist():
            self.etas[p] = self._theta[:, layout.columns[p]]
        for block in self._parts.values():
            block.coef[..., -1] = 1.0
            for index, p in enumerate(block.predictors):
                # A family without an intercept has no parameter for the first column.
                parameters = layout.columns[p]
                block.coef[:, index, -1 - len(parameters) : -1] = self._theta[:, parameters]
            self.etas[block.predictors] = (block.coef @ block.matrices).swapaxes(0, 1)

    def _compute_slopes(self, term: int, column: int) -> Floats:
        """Return the first predictor's derivative in one standardised effect (chains × rows)."""
        loadings = self._loadings[term][:, None, :, column]
        return np.asarray((loadings @ self._terms[term].matrices[:, :-1])[:, 0])

    def shift_effects(self, term: int, column: int, shifts: Floats) -> None:
        """Add `shifts` (chains × groups) to one standardised effect of a random term."""
        block = self._terms[term]
        self._effects[term][..., column] += shifts
        block.coef[..., :-1] = self._effects[term] @ self._loadings[term].mT
        self.etas[0] += self._compute_slopes(term, column) * shifts[:, block.codes]

    def _draw_effects(self, modes: Floats, rng: np.random.Generator) -> None:
        """Draw the random effects by Gibbs sampling, starting at their conditional `modes`."""
        random = self._design.random
        effect_layout = EffectLayout(random)
        variance_parameters = self._theta[:, self._design.layout.columns[-1]]
        factor = effect_layout.build_covariance_factor(variance_parameters)
        self._effects, self._loadings = [], []
        for t, indices in enumerate(effect_layout.get_term_effect_indices(random)):
            slots, block = np.array(effect_layout.slots[t]), self._terms[t]
            term_factor = factor[:, slots[:, None], slots]
            self._loadings.append(random[t].conditioning_matrix.T @ term_factor)
            self._effects.append(np.zeros((len(modes), *indices.shape)))
            block.codes = random[t].groups.codes
            block.coef = np.zeros((len(modes), len(indices), len(slots) + 1))
            for column in range(len(slots)):
                self.shift_effects(t, column, modes[:, indices[:, column]])
        pairs = [
            (t, j) for t, term in enumerate(random) for j in range(len(term.conditioning_matrix))
        ]
        for t, column in pairs * min(_EFFECT_SWEEPS, len(pairs)):
            self._update_effect(t, column, rng)

    def _update_effect(self, term: int, column: int, rng: np.random.Generator) -> None:
        current, slopes = self._effects[term][..., column], self._compute_slopes(term, column)
        codes = self._design.random[term].groups.codes

        def evaluate(effects: Floats) -> Floats:
            densities = self._compute_all_densities(slopes * (effects - current)[:, codes])
            return sum_by_group(densities, codes, current.shape[1])

        prior = np.zeros(current.size), np.ones(current.size)
        loglik = wrap_for_subsets(evaluate, current)
        drawn = update_with_normal_prior(current.flatten(), *prior, loglik, rng)
        self.shift_effects(term, column, drawn.reshape(current.shape) - current)

    def find_coupling(self, name: str, codes: Ints) -> EffectCoupling | None:
        """Return any coupling for the column `name`, which is constant within groups `codes`."""
        for t, block in enumerate(self._terms):
            if np.array_equal(block.codes, codes) and all(  # type: ignore[arg-type]
                name not in inputs for inputs in block.dependencies
            ):
                slopes = self._compute_slopes(t, 0)
                below, middle, above = (self._compute_all_densities(s * slopes) for s in (-1, 0, 1))
                curvature = np.nan_to_num(2 * middle - below - above, posinf=0).clip(0)
                squares = slopes**2 * self.is_informative
                weight = curvature.sum(axis=1, keepdims=True) / squares.sum(axis=1, keepdims=True)
                weight, group_count = np.nan_to_num(weight), block.coef.shape[1]
                precision = 1 + sum_by_group(weight * squares, codes, group_count)
                gains = weight * slopes * self.is_informative / precision[:, codes]
                effects = self._effects[t][..., 0].copy()
                return EffectCoupling(effects, slopes, gains, partial(self.shift_effects, t, 0))
        return None


@dataclass(frozen=True)
class EffectCoupling:
    """A shift of a group's random effect that compensates a change in a group-level column.

    The responses determine little more than the sum of the two, so separate updates mix slowly. The
    transformation is a shear, so its Jacobian is 1.
    """

    #: Chains × groups.
    effects: Floats
    #: Chains × rows: the first predictor's derivative in the effect, and minus the effect's shift
    #: for a unit change in that predictor.
    slopes: Floats
    gains: Floats
    apply: Callable[[Floats], None]


class ConditionalLikelihood:
    """The likelihood of some cells (pairs of a chain and a row) as `variables` vary in them."""

    def __init__(
        self,
        outcome: OutcomeModel,
        table: Table,
        state: Assignment,
        variables: Collection[Variable],
        rows: Ints,
    ) -> None:
        """Condition on `state`, the incomplete variables' values (chains × rows of `table`)."""
        self.outcome, self._table, chain_count = outcome, table, outcome.etas.shape[1]
        self.chains = np.arange(chain_count).repeat(len(rows))
        self.rows = np.tile(rows, chain_count)
        self._blocks, names, inputs = [], {variable.name for variable in variables}, set[str]()
        self.etas = outcome.etas[:, :, rows].reshape(len(outcome.etas), -1)
        self._remainder = self.etas.copy()
        for block in outcome.blocks:
            is_dependent = [bool(names & dependencies) for dependencies in block.dependencies]
            columns = np.flatnonzero(is_dependent)
            if len(columns):
                inputs.update(*(block.dependencies[j] for j in columns))
                coef = block.get_coefficients(columns, self.chains, self.rows)
                matrix = block.matrices[self.chains, columns[:, None], self.rows]
                self._remainder[block.predictors] -= np.einsum("pjc,jc->pc", coef, matrix)
                self._blocks.append((block, columns, coef))
        self._fixed_values = {
            variable: values[:, rows].ravel()
            for variable, values in state.items()
            if variable.name in inputs - names
        }
        #: If the predictors are affine in a single continuous variable: its current values, and the
        #: predictors' derivatives in it. Evaluation then does not recompute the design.
        self._linearisation: tuple[Floats, Floats] | None = None
        variable, *others = variables
        if not (others or variable.is_discrete) and all(
            block.is_affine(variable.name) for block, _, _ in self._blocks
        ):
            current = state[variable][:, rows].ravel()
            probe = current + (np.ptp(state[variable][0]) or 1.0)
            slopes = (self.compute_etas({variable: probe}) - self.etas) / (probe - current)
            self._linearisation = current, slopes

    @property
    def is_normal(self) -> bool:
        """Whether the log-likelihood is exactly quadratic in the variable."""
        if self._linearisation is None:
            return False
        _, slopes = self._linearisation
        return self.outcome.response.family.is_least_squares and not slopes[1:].any()

    def _recompute_design(
        self, values: Assignment, cells: RowIndexer
    ) -> tuple[Floats, list[Floats], Bools]:
        """Return the linear predictors, the varying design columns and the valid-cell mask."""
        others = {variable: fixed[cells] for variable, fixed in self._fixed_values.items()}
        table = ImputedTable(self._table, self.rows[cells], others | dict(values))
        evaluator = DomainEvaluator(table, None, self.outcome.blocks[0].layout.fitted_state)
        etas, matrices = self._remainder[:, cells].copy(), []
        for block, columns, coef in self._blocks:
            matrices.append(block.compute_columns(columns, evaluator))
            etas[block.predictors] += np.einsum("pjc,jc->pc", coef[..., cells], matrices[-1])
        for proposed in values.values():
            evaluator.is_valid &= np.isfinite(proposed)
        return etas, matrices, evaluator.is_valid

    def compute_etas(self, values: Assignment) -> Floats:
        return self._recompute_design(values, ALL)[0]

    def evaluate(
        self, values: Assignment, cells: RowIndexer, eta_shift: Floats | float = 0.0
    ) -> Floats:
        """Return the log-likelihood of `cells`, with `eta_shift` added to the first predictor."""
        if self._linearisation is None:
            etas, _, is_valid = self._recompute_design(values, cells)
        else:
            (proposed,), (current, slopes) = values.values(), self._linearisation
            etas = self.etas[:, cells] + slopes[:, cells] * (proposed - current[cells])
            is_valid = np.isfinite(proposed)
        etas[0] += eta_shift
        densities = self.outcome.compute_log_density(etas, self.chains[cells], self.rows[cells])
        return np.where(is_valid, densities, -np.inf)

    def commit(self, values: Assignment) -> None:
        """Write the design and linear predictors of `values` to the outcome model."""
        etas, matrices, _ = self._recompute_design(values, ALL)
        self.outcome.etas[:, self.chains, self.rows] = etas
        for (block, columns, _), matrix in zip(self._blocks, matrices, strict=True):
            block.matrices[self.chains, columns[:, None], self.rows] = matrix
