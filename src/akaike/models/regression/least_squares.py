"""The least-squares solution, from the R factor of the design and the response."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from akaike.core.designs import ModelDesign
from akaike.core.held_out import Split
from akaike.core.response import Response, ResponseSummary
from akaike.formula.design import Design, DesignLayout
from akaike.models.regression.solution import (
    PERFECT_FIT,
    SATURATED,
    Solution,
    compute_inverse_gram_root,
    get_saturating_rank,
)
from akaike.numerics.qr import (
    compute_column_basis,
    compute_r_factor,
    compute_r_factors,
    merge_r_factors,
)
from akaike.runtime.arrays import Floats
from akaike.runtime.interrupts import run_interruptibly
from akaike.runtime.parallel import Workers


def compute_normal_loglik(rss: Floats | float, n: float, constant: float) -> Floats:
    return np.asarray(constant - n / 2 * (np.log(2 * np.pi * rss / n) + 1))


def compute_centred_target(response: Response, design: Design) -> tuple[Floats, float]:
    """Return the regression target, centred if there is an intercept, and the subtracted mean."""
    if response.unsupported_reason:
        return np.zeros(len(response.values)), 0.0
    y = response.values if design.offset is None else response.values - design.offset
    shift = float(y.mean()) if design.layout.formula.intercept else 0.0
    return y - shift, shift


def compute_training_roots(
    response: Response, design: Design, splits: Sequence[Split], workers: Workers
) -> list[Floats]:
    """Compute the R factor of the training rows of each of `splits`.

    If the folds partition the rows, each fold is factorised once and the factors are merged.
    """
    y, _ = compute_centred_target(response, design)
    counts, precision = response.sample.counts, response.precision
    held_out_counts = np.zeros(len(counts))
    for split in splits:
        held_out_counts[split.test] += split.test_counts
    if any(split.train_counts is not None for split in splits) or (held_out_counts != counts).any():
        return [
            compute_r_factor(design.matrix, s.get_training_counts(counts) * precision, workers, y)
            for s in splits
        ]
    roots = compute_r_factors(
        design.matrix, y, [(s.test, s.test_counts * precision[s.test]) for s in splits], workers
    )
    prefix_roots, suffix_roots = [roots[0][:0]], [roots[0][:0]]
    for prefix, suffix in zip(roots[:-1], roots[:0:-1], strict=True):
        prefix_roots.append(merge_r_factors([prefix_roots[-1], prefix]))
        suffix_roots.append(merge_r_factors([suffix_roots[-1], suffix]))
    return [
        merge_r_factors([prefix, suffix])
        for prefix, suffix in zip(prefix_roots, suffix_roots[::-1], strict=True)
    ]


class LeastSquaresSolution(Solution):
    """The solution of a linear model. `coef` omits the variance, which `rank` counts."""

    def __init__(
        self, response: ResponseSummary, layout: DesignLayout, root: Floats, shift: float
    ) -> None:
        """Solve from `root`, the R factor of the design and of the target minus `shift`."""
        super().__init__(response, layout)
        run_interruptibly(len(layout) ** 3, lambda: self._solve(root, shift))

    @classmethod
    def from_rows(cls, response: Response, design: Design, workers: Workers) -> Self:
        y, shift = compute_centred_target(response, design)
        root = compute_r_factor(design.matrix, response.weights, workers, y)
        return cls(response, design.layout, root, shift)

    def refit(self, response: Response, design: ModelDesign, workers: Workers) -> Self:
        assert isinstance(design, Design)
        return self.from_rows(response, design, workers)

    @property
    def is_usable(self) -> bool:
        """Whether the response is supported. A saturated fit still predicts means."""
        return "unsupported" not in self.flags

    def _solve(self, root: Floats, shift: float) -> None:
        response = self.response
        self._basis = compute_column_basis(root[:, :-1], self.layout.tolerance)
        self._record_aliasing(root[:, :-1], self._basis)
        self.rank += 1
        if response.unsupported_reason:
            return
        effects = self._basis.q.T @ root[:, -1]
        self.coef[self.retained_columns] = np.linalg.solve(self._basis.r, effects)
        self.coef[:1] += shift
        self.rss = self._unfloored_rss = float(np.sum((root[:, -1] - self._basis.q @ effects) ** 2))
        if len(self.retained_columns) >= get_saturating_rank(self.sample):
            self.flags["undefined"] = SATURATED
            return
        if (
            self.rss <= response.deviance_floor
            or len(self.retained_columns) >= self.sample.active_row_count
        ):
            self.rss = response.deviance_floor
            self.flags["perfect_fit"] = PERFECT_FIT
        self.dispersion = self.rss / self.sample.n
        self.loglik = float(
            compute_normal_loglik(self.rss, self.sample.n, response.total_log_constant)
        )

    @cached_property
    def model_based_root(self) -> Floats:
        column_count = len(self.coef)
        return run_interruptibly(
            column_count**3, lambda: compute_inverse_gram_root(self._basis, column_count)
        )

    @property
    def parameters(self) -> Floats:
        return np.append(self.coef, np.log(self.dispersion))

    def get_params(self) -> dict[str, float]:
        return {"dispersion": self.dispersion}

    @property
    def chi_square(self) -> float:
        return self._unfloored_rss

    def get_score_root(self) -> Floats:
        return np.pad(self.model_based_root * np.sqrt(self.dispersion), ((0, 0), (0, 1)))
