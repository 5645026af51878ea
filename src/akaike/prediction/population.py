"""Sum many models' population means over rows, with the random effects integrated out."""

from collections.abc import Callable, Sequence

import numpy as np

from akaike.core.linear_predictors import LinearPredictor
from akaike.formula.reference_grid import GridBlock
from akaike.numerics.tracing import Value
from akaike.prediction.gradient_sums import sum_with_gradient
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.parallel import split_into_blocks

# The number of (node, model) pairs in one call of `sum_with_gradient`.
_MAX_BATCH_PAIRS = 256


def _get_nodes(max_sd: float) -> tuple[Floats, Floats]:
    """Return the nodes and weights of a normal trapezoid rule for predictors with sd ≤ `max_sd`."""
    step = float(np.clip(0.5 / max(max_sd, 1e-3), 0.2, 0.9))
    count = np.ceil(min(5.7 + max_sd, 9.0) / step)
    nodes = step * np.arange(-count, count + 1)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def sum_population_means(
    function: Callable[..., Sequence[Value]],
    coefs: Floats,
    block: GridBlock,
    predictors: Sequence[LinearPredictor],
    factors: Floats,
    entries: Ints,
    z: Floats,
    unit: float,
) -> tuple[Floats, Floats]:
    """Return the totals of `sum_with_gradient`, and their gradient in the `entries` of Λ.

    `factors` holds each model's Λ. A row's variance zᵀΛΛᵀz is linear in the entries of ΛΛᵀ, so
    it is one more linear predictor.
    """
    model_count, width = coefs.shape
    rows, columns = entries.T
    covariances = (factors @ factors.mT)[:, rows, columns]
    products = z[rows] * z[columns] * (1 + (rows != columns))[:, None]
    max_sd = np.sqrt(np.nanmax(np.abs(covariances).max(axis=0) @ np.abs(products), initial=0))
    nodes, weights = _get_nodes(float(max_sd / min(unit, 1.0)))
    extra = width + np.arange(len(entries) + 2)
    predictors = [
        *predictors,
        LinearPredictor(extra[:-2], products),
        *(LinearPredictor(extra[[j]], None) for j in (-2, -1)),
    ]

    def evaluate_node(eta: Value, *other_values: Value) -> Sequence[Value]:
        *others, variance, floor, node = other_values
        return function(eta + node * np.sqrt(variance + floor), *others)

    # The floor keeps the slope of the square root finite at a variance of 0.
    parameters = np.c_[coefs, covariances, np.full(model_count, 1e-10 * unit**2)]
    totals = np.zeros(())
    for node_slice in split_into_blocks(len(nodes), max(_MAX_BATCH_PAIRS // model_count, 1)):
        repeated = np.tile(parameters, (len(nodes[node_slice]), 1))
        repeated = np.c_[repeated, nodes[node_slice].repeat(model_count)]
        sums = sum_with_gradient(evaluate_node, (-np.inf, np.inf), repeated, block, predictors)
        sums = sums.reshape(len(sums), -1, model_count, *sums.shape[2:])
        totals = totals + np.tensordot(weights[node_slice], sums, (0, 1))
    # By model, entry of ΛΛᵀ and entry of Λ.
    jacobian = (rows[:, None] == rows) * factors[:, columns[:, None], columns]
    jacobian += (columns[:, None] == rows) * factors[:, rows[:, None], columns]
    return np.delete(totals, extra, axis=-1), totals[..., extra[:-2]] @ jacobian
