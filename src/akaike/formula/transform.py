"""A monotone response transformation, with its derivative, inverse and implied mean."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from akaike.formula.evaluate import FUNCTIONS, OPERATORS, Evaluator
from akaike.formula.syntax import Node
from akaike.numerics.approximation import compress_weighted_values, interpolate_function
from akaike.runtime.arrays import Bools, Floats
from akaike.runtime.errors import InputError
from akaike.runtime.parallel import split_into_blocks

_DERIVATIVES: dict[str, Callable[[Floats], Floats | float]] = {
    "log": lambda x: 1 / x,
    "log2": lambda x: 1 / (x * np.log(2)),
    "log10": lambda x: 1 / (x * np.log(10)),
    "log1p": lambda x: 1 / (1 + x),
    "exp": np.exp,
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "logit": lambda p: 1 / (p * (1 - p)),
    "asin": lambda x: 1 / np.sqrt((1 - x) * (1 + x)),
    "abs": np.sign,
    "I": np.ones_like,
}
# The inverses of the functions that map a proportion to the real line, or approximately so.
_INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "logit": lambda z: np.exp(-np.logaddexp(0, -z)),
    "asin": np.sin,
    "sqrt": np.square,
}
_LOG_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0, "log1p": np.e}


def _is_constant(node: Node) -> bool:
    return not any(node.iter_columns())


class ResponseTransform:
    """The transformation z = g(y), where g is an expression of one column."""

    def __init__(self, node: Node, evaluator: Evaluator) -> None:
        self.node = node
        self.fitted_state = evaluator.fitted_state
        evaluator.evaluate(node)
        self.y = evaluator.evaluate(Node("name", next(node.iter_columns())))
        self.z, self.slope = self.apply(self.y)
        #: The outermost non-affine operation, or None if g is affine.
        self._nonlinear_node = self._find_nonlinear_node(node)

    def apply(self, y: Floats) -> tuple[Floats, Floats]:
        """Return g(y) and g'(y)."""
        with np.errstate(all="ignore"):
            z, slope = self._differentiate(self.node, lambda _: (y, 1.0))
        return z, np.broadcast_to(slope, y.shape)

    def is_off_branch(self, y: Floats, z: Floats, slope: Floats) -> Bools:
        """Return the mask of `apply` results outside the branch of g that contains the data."""
        direction = self.slope[0]
        has_same_direction = slope * direction >= 0
        is_ordered = (y - self.y[0]) * (z - self.z[0]) * direction >= 0
        is_on_branch = (
            has_same_direction & is_ordered & ((y - self.y[0]) * (z - self.z[0]) * direction >= 0)
        )
        return np.asarray(~is_on_branch & ~np.isnan(y))

    def check_monotone(self) -> None:
        order = np.argsort(self.y)
        direction = np.sign(self.slope[0])
        z = direction * self.z[order]
        if np.any(np.sign(self.slope) != direction) or np.any(np.diff(z) < -1e-12 * np.abs(z[1:])):
            raise InputError(
                f"The response {self.node.text} is not strictly monotone over the data, so its "
                "likelihood cannot be compared with others. Compute it as a column to model the "
                "transformed values."
            )

    def _differentiate(
        self, node: Node, evaluate_leaf: Callable[[Node], tuple[Any, Any]], stop: Node | None = None
    ) -> tuple[Any, Any]:
        """Differentiate in forward mode. `evaluate_leaf` handles the column or the `stop` node."""
        if node.kind == "name" or node is stop:
            return evaluate_leaf(node)
        if node.kind == "number":
            return np.float64(str(node.value)), 0.0
        if node.is_comparison:
            raise InputError(f"The response {self.node.text} is not a monotone transformation.")
        (u, du), *other_operands = (
            self._differentiate(child, evaluate_leaf, stop) for child in node.children
        )
        if node.kind == "negate":
            return -u, -du
        if node.kind == "power":
            v, dv = other_operands[0]
            exponent_term = 0.0 if _is_constant(node.children[1]) else u**v * np.log(u) * dv
            return u**v, v * u ** (v - 1) * du + exponent_term
        if node.is_call("scale"):
            mean, sd = self.fitted_state[node]
            return (u - mean) / sd, du / sd
        if node.is_call(*_DERIVATIVES):
            return FUNCTIONS[str(node.value)](u), _DERIVATIVES[str(node.value)](u) * du
        for operator, (v, dv) in zip(node.operators, other_operands, strict=True):
            if operator in "+-":
                du = OPERATORS[operator](du, dv)
            else:
                du = du * v + u * dv if operator == "*" else (du - u * dv / v) / v
            u = OPERATORS[operator](u, v)
        return u, du

    def _find_nonlinear_node(self, node: Node) -> Node | None:
        """Return the outermost non-affine operation in `node`, or None."""
        varying = [i for i, child in enumerate(node.children) if not _is_constant(child)]
        if node.kind == "name":
            return None
        is_divisor = node.kind == "chain" and ("", *node.operators)[varying[0]] == "/"
        is_affine = node.kind in ("negate", "chain") or node.is_call("I", "scale")
        if is_affine and len(varying) == 1 and not is_divisor:
            return self._find_nonlinear_node(node.children[varying[0]])
        return node

    def _get_affine_coefficients(self, node: Node, stop: Node | None = None) -> tuple[float, float]:
        """Return the intercept and slope of the affine expression `node`."""
        intercept, slope = self._differentiate(node, lambda _: (np.float64(0), 1.0), stop)
        return float(intercept), float(slope)

    @property
    def is_affine(self) -> bool:
        return self._nonlinear_node is None

    def _get_closed_form(self) -> str | None:
        nonlinear_node = self._nonlinear_node
        if (
            nonlinear_node is None
            or not nonlinear_node.children
            or _is_constant(nonlinear_node.children[0])
        ):
            return None
        if self._find_nonlinear_node(nonlinear_node.children[0]) is not None:
            return None
        if nonlinear_node.kind == "power" and _is_constant(nonlinear_node.children[1]):
            exponent, _ = self._get_affine_coefficients(nonlinear_node.children[1])
            return "sqrt" if exponent == 0.5 else None
        return str(nonlinear_node.value) if nonlinear_node.is_call("sqrt", *_LOG_BASES) else None

    @property
    def has_normal_mean(self) -> bool:
        return self.is_affine or self._get_closed_form() is not None

    @cached_property
    def _is_proportion_transform(self) -> bool:
        """Whether the outermost non-affine step is `logit` or `asin` and all are in `_INVERSES`."""
        nonlinear_node = self._nonlinear_node
        if nonlinear_node is None or not nonlinear_node.is_call("logit", "asin"):
            return False
        while nonlinear_node is not None and nonlinear_node.is_call(*_INVERSES):
            nonlinear_node = self._find_nonlinear_node(nonlinear_node.children[0])
        return nonlinear_node is None

    def _invert_node(self, node: Node, z: Floats) -> Floats:
        nonlinear_node = self._find_nonlinear_node(node)
        intercept, slope = self._get_affine_coefficients(node, nonlinear_node)
        u = (z - intercept) / slope
        if nonlinear_node is None:
            return u
        inverse = _INVERSES[str(nonlinear_node.value)]
        return self._invert_node(nonlinear_node.children[0], inverse(u))

    @property
    def domain(self) -> tuple[float, float]:
        """The bounds on y imposed by a logarithm, a square root, `logit` or `asin`."""
        if self._nonlinear_node is not None and self._is_proportion_transform:
            bounds = [-1.0, 0.0, 1.0] if self._nonlinear_node.is_call("asin") else [0.0, 1.0]
            y = self._invert_node(self._nonlinear_node.children[0], np.array(bounds))
            return float(y.min()), float(y.max())
        if self._nonlinear_node is None or (form := self._get_closed_form()) is None:
            return -np.inf, np.inf
        intercept, slope = self._get_affine_coefficients(self._nonlinear_node.children[0])
        bound = (-(form == "log1p") - intercept) / slope
        return (bound, np.inf) if slope > 0 else (-np.inf, bound)

    def compute_normal_mean(self, mu: Floats, variance: Floats | float) -> Floats:
        """Return E[y] for normally distributed g(y). With zero `variance` this inverts g."""
        return self.compute_normal_mean_and_slope(mu, variance)[0]

    def compute_normal_mean_and_slope(
        self, mu: Floats, variance: Floats | float
    ) -> tuple[Floats, Floats | float]:
        intercept, outer_slope = self._get_affine_coefficients(self.node, self._nonlinear_node)
        u, variance = (mu - intercept) / outer_slope, variance / outer_slope**2
        if self._nonlinear_node is None:
            return u, 1 / outer_slope
        if (form := self._get_closed_form()) == "sqrt":
            mean, slope = u**2 + variance, 2 * u
        else:
            log_base = np.log(_LOG_BASES[str(form)])
            with np.errstate(over="ignore"):
                exponent = log_base * u + log_base**2 * variance / 2
                mean = np.expm1(exponent) if form == "log1p" else np.exp(exponent)
                slope = log_base * np.exp(exponent)
        intercept, inner_slope = self._get_affine_coefficients(self._nonlinear_node.children[0])
        return (mean - intercept) / inner_slope, slope / (inner_slope * outer_slope)

    @cached_property
    def _sorted_points(self) -> Floats:
        return np.array([self.z, self.y]).take(np.argsort(self.z), axis=1)

    def invert(self, z: Floats) -> Floats:
        """Return y such that g(y) = `z`, or NaN where `z` is outside the range of g."""
        if self.has_normal_mean:
            return self.compute_normal_mean(z, 0.0)
        if self._is_proportion_transform:
            with np.errstate(invalid="ignore"):
                return self._invert_node(self.node, z)
        target = z.ravel()
        known_z, known_y = self._sorted_points
        y = np.interp(target, known_z, known_y)
        unsolved, damping = np.arange(len(y)), np.ones(len(y))
        value, slope = (array.copy() for array in self.apply(y))
        z_scale = np.abs(known_z[[0, -1]]).max()
        # Run Newton's method from the nearest data, halving any step that leaves the branch of g.
        for _ in range(100):
            residual = value[unsolved] - target[unsolved]
            is_active = np.abs(residual) > 1e-13 * (np.abs(target[unsolved]) + 1e-2 * z_scale)
            unsolved, residual = unsolved[is_active], residual[is_active]
            if not len(unsolved):
                break
            with np.errstate(all="ignore"):
                trial = y[unsolved] - damping[unsolved] * residual / slope[unsolved]
                new_value, new_slope = self.apply(trial)
                is_improved = np.abs(new_value - target[unsolved]) < np.abs(residual)
                is_improved &= new_slope * slope[unsolved] > 0
            updated = unsolved[is_improved]
            y[updated] = trial[is_improved]
            value[updated], slope[updated] = new_value[is_improved], new_slope[is_improved]
            damping[unsolved] = np.where(is_improved, 1.0, damping[unsolved] / 2)
        solved = np.abs(value - target) <= 1e-7 * (np.abs(target) + z_scale)
        return np.where(solved, y, np.nan).reshape(z.shape)

    def compute_smeared_mean(
        self, mu: Floats, spread: Floats, residuals: Floats, counts: Floats
    ) -> Floats:
        """Return Duan's estimate of E[y]: the mean of g⁻¹(mu + spread × residual)."""
        residuals, counts = compress_weighted_values(residuals, counts)
        mean = np.empty(len(mu))

        def average_inverse(centres: Floats, spreads: Floats) -> Floats:
            totals = np.empty(len(centres))
            spreads = np.broadcast_to(spreads, centres.shape)
            for block in split_into_blocks(len(centres), 250_000 // len(residuals)):
                z = centres[block, None] + spreads[block, None] * residuals
                totals[block] = self.invert(z) @ counts
            return totals / float(counts.sum())

        # For rows with equal `spread`, the mean is a smooth function of `mu`, so interpolate it.
        if (has_common_spread := np.isfinite(mu) & (spread == spread[:1])).any():
            mean[has_common_spread] = interpolate_function(
                lambda centres: average_inverse(centres, spread[:1]), mu[has_common_spread]
            )
        is_remaining = ~has_common_spread
        mean[is_remaining] = average_inverse(mu[is_remaining], spread[is_remaining])
        return mean
