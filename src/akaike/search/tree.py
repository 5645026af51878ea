"""A branch-and-bound tree that can be paused and split between workers."""

import functools
from copy import copy
from typing import Any, Self

import numpy as np

from akaike.models.kernels.excess import ROW_FIELD_COUNT, STEP_BLOCK_SIZE
from akaike.numerics.minimiser import Minimiser
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.linking import PackedTuple, get_kernel_address
from akaike.runtime.simd import pad_length
from akaike.search.kernels import nodes as slots
from akaike.search.kernels.bound import BLOCK_SIZE, SCRATCH_ROWS
from akaike.search.kernels.dual import DualBoundContext, compute_dual_bound
from akaike.search.kernels.nodes import CHILDREN, NEW_SLOT, UNVISITED, TreeNodes
from akaike.search.kernels.pruning import PruningConfig, TreeScratch
from akaike.search.kernels.tree import FINISHED, UNSTARTED, traverse_tree
from akaike.search.regression import RegressionProblem
from akaike.search.space import mask_to_terms
from akaike.search.subproblem import Subproblem

_EMPTY_MATRIX = np.empty((0, 0))
# For a smaller tree, loading the dual bound takes longer than the time it saves.
_MIN_DUAL_TERMS = 20
#: Scratch space and the objects whose addresses it holds, valid for one tree in one process.
_Workspace = tuple[TreeScratch, Minimiser | None, PackedTuple | None]


@functools.cache
def _get_dual_address() -> int:
    return get_kernel_address(compute_dual_bound, 0, 0.0)


def _allocate_inverses(slot_count: int, stored_count: int) -> Floats:
    inverses = np.empty((slot_count, stored_count, pad_length(stored_count)))
    inverses[NEW_SLOT] = 0.0
    return inverses


def _allocate_nodes(widths: Ints, depth: int, stored_count: int) -> TreeNodes:
    slot_count, term_count = depth + 3, len(widths)
    return TreeNodes(
        np.zeros((slot_count, 8), np.intp),
        np.zeros((slot_count, 1)),
        np.empty((slot_count, term_count), np.intp),
        np.empty((slot_count, stored_count), np.intp),
        np.empty((slot_count, stored_count)),
        _allocate_inverses(slot_count, stored_count),
        np.empty((slot_count, term_count), np.intp),
        np.empty((slot_count, term_count)),
        widths,
    )


class SearchTree:
    _workspace: _Workspace | None = None

    def __init__(self, problem: RegressionProblem, subproblem: Subproblem) -> None:
        space, free_column_count = subproblem.space, len(subproblem.free_columns)
        free = mask_to_terms(space.free)
        terms = free + mask_to_terms(space.forced)
        self.is_linear = problem.is_least_squares
        self.max_terms = space.max_terms
        self.depth = UNSTARTED
        rank = free_column_count + len(subproblem.forced_columns)
        stored_count = free_column_count if self.is_linear else rank
        self.nodes = nodes = _allocate_nodes(subproblem.widths, len(free), stored_count)
        nodes.counts[NEW_SLOT, :UNVISITED] = (
            len(free),
            free_column_count,
            len(terms),
            rank,
            stored_count,
        )
        nodes.terms[NEW_SLOT, : len(terms)] = terms
        self.memory = np.empty((len(nodes.counts), 0))
        if self.is_linear:
            inverse, coef, misfit = subproblem.full_model
            nodes.coef[NEW_SLOT], nodes.values[NEW_SLOT, slots.MISFIT] = coef, misfit
            nodes.inverse[NEW_SLOT, :, : len(inverse)] = inverse
        else:
            nodes.columns[NEW_SLOT] = np.r_[subproblem.free_columns, subproblem.forced_columns]
            nodes.values[NEW_SLOT, slots.MISFIT] = -np.inf
        if len(prerequisites := space.get_free_pairs(space.prerequisites)):
            sort_keys = [-space.prerequisites[term].bit_count() for term in prerequisites[:, 0]]
            prerequisites = prerequisites[np.argsort(sort_keys, kind="stable")]
        rounding_error = 1e-13 * subproblem.condition + 1e-12
        self.config = PruningConfig(
            problem.compute_thresholds(),
            problem.response.deviance_floor if self.is_linear else -np.inf,
            1 + rounding_error * self.is_linear,
            0.0 if self.is_linear else 1e-6,
            space.min_terms,
            space.max_terms,
            int(subproblem.widths.max(initial=0)),
            prerequisites,
            space.get_free_pairs(space.conflicts),
        )

    @property
    def is_finished(self) -> bool:
        return self.depth == FINISHED

    def advance(
        self,
        problem: RegressionProblem,
        max_cutoff: float,
        heap: Floats,
        node_budget: int,
        capacity: int,
    ) -> tuple[Ints, Floats, int]:
        """Visit up to `node_budget` nodes.

        Return the models found, their results and the number of nodes visited.
        """
        scratch, minimiser, _ = self._workspace = self._workspace or self._build_workspace(problem)
        models, results = np.empty((capacity, self.max_terms), np.int16), np.empty((capacity, 3))
        self.depth, model_count, visited_count = traverse_tree(
            self.nodes,
            self.config,
            scratch,
            scratch.block if self.is_linear else None,
            None if minimiser is None else minimiser.solver,
            self.memory,
            self.depth,
            max_cutoff,
            heap,
            node_budget,
            models,
            results,
        )
        return models[:model_count], results[:model_count], visited_count

    def _build_workspace(self, problem: Any) -> _Workspace:
        nodes, dual = self.nodes, np.zeros(2, np.intp)
        size = pad_length(max(len(nodes.widths), nodes.coef.shape[1]) + 1, BLOCK_SIZE)
        block_size = pad_length(max(len(nodes.counts), self.config.max_term_width), BLOCK_SIZE)
        index_buffers = np.empty((5, size), np.intp)
        scratch = TreeScratch(
            np.zeros((SCRATCH_ROWS, size)), np.zeros((block_size, block_size)), index_buffers, dual
        )
        if self.is_linear:
            return scratch, None, None
        minimiser = problem.objective.make_minimiser(nodes.coef.shape[1])
        if self.depth == UNSTARTED:
            self.memory = np.zeros((len(self.memory), len(minimiser.memory)))
        if not (minimiser.solver.has_dual_bound and len(nodes.widths) >= _MIN_DUAL_TERMS):
            return scratch, minimiser, None
        steps = np.empty((len(nodes.coef) + STEP_BLOCK_SIZE, nodes.coef.shape[1]))
        row_buffers = np.empty((ROW_FIELD_COUNT, len(minimiser.memory)))
        row_arguments = (
            self.memory[NEW_SLOT],
            problem.objective.programs["laplace"].address,
            steps,
            row_buffers,
        )
        packed = PackedTuple(
            DualBoundContext(nodes, self.config, scratch, minimiser.solver, *row_arguments)
        )
        dual[:] = _get_dual_address(), packed.address
        return scratch, minimiser, packed

    def get_remaining_fraction(self) -> float:
        """Estimate the remaining fraction of the work, assuming equal work for all children."""
        remaining, fraction = 0.0, 1.0
        counts = self.nodes.counts[: self.depth + 1, [UNVISITED, CHILDREN]]
        for unvisited_count, child_count in counts.tolist():
            fraction /= child_count
            remaining += fraction * unvisited_count
        return 1.0 if self.depth == UNSTARTED else remaining

    def split(self) -> Self | None:
        """Move every second unvisited child, at every depth, to a new tree."""
        depth_count, source_nodes = self.depth + 1, self.nodes
        if depth_count <= 0 or source_nodes.counts[:depth_count, UNVISITED].sum() < 2:
            return None
        other = copy(self)
        parity = 0
        for depth in range(depth_count):
            unvisited = source_nodes.children[depth, : source_nodes.counts[depth, UNVISITED]].copy()
            for nodes, start in ((source_nodes, parity), (other.nodes, 1 - parity)):
                nodes.counts[depth, UNVISITED] = len(assigned := unvisited[start::2])
                nodes.children[depth, : len(assigned)] = assigned
            parity = (parity + len(unvisited)) % 2
        return other

    def __getstate__(self) -> dict[str, Any]:
        """Return the state with only the active slots and the used part of each inverse."""
        active_slots = [NEW_SLOT] if self.depth == UNSTARTED else list(range(self.depth + 1))
        sizes = self.nodes.counts[active_slots, slots.STORED_COLUMNS]
        inverses = [
            self.nodes.inverse[d, :k, : pad_length(k)]
            for d, k in zip(active_slots, sizes, strict=True)
        ]
        return self.__dict__ | {
            "nodes": (self.nodes._replace(inverse=_EMPTY_MATRIX), active_slots, inverses),
            "memory": self.memory[active_slots],
            "_workspace": None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ |= state
        nodes, active_slots, inverses = state["nodes"]
        slot_count, stored_count = nodes.coef.shape
        storage = _allocate_inverses(slot_count, stored_count)
        self.nodes = TreeNodes(*map(np.copy, nodes))._replace(inverse=storage)
        for depth, inverse in zip(active_slots, inverses, strict=True):
            self.nodes.inverse[depth, : len(inverse), : inverse.shape[1]] = inverse
        self.memory = np.zeros((slot_count, state["memory"].shape[1]))
        self.memory[active_slots] = state["memory"]
