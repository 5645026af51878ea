"""Predictive distributions, and the quantiles of their mixtures."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from akaike.numerics.roots import find_least_root
from akaike.runtime.arrays import Floats, Ints


class PredictiveDistribution(NamedTuple):
    """The distribution of a new value in each of several rows.

    A mixture holds many instances, so they should not retain a reference to a design.
    """

    #: P(Y ≤ y) in each of the given rows.
    cdf: Callable[[Floats, Ints], Floats]
    #: A value in the support of each row, or NaN where the distribution is unknown.
    typical_values: Floats
    support: tuple[float, float]
    discrete: bool = False
    #: The quantile function, if it has a closed form.
    quantile: Callable[[float], Floats] | None = None
    #: The sorted values of the support, if there are few.
    support_points: Floats | None = None
    #: Returns the distribution for a given c-hat, if the family has a quasi-likelihood.
    inflate: Callable[[float], PredictiveDistribution] | None = None


class MixtureComponent(NamedTuple):
    """A group of models in a mixture, with the new rows repeated for each model in turn."""

    distribution: PredictiveDistribution
    weights: Floats


def compute_normal_nodes(step: float) -> tuple[Floats, Floats]:
    """Compute the nodes and weights of the trapezoid rule for a standard normal."""
    nodes = np.arange(-5, 5 + step / 2, step)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def _compute_mixture_cdf(
    components: Sequence[MixtureComponent],
    component_weights: Sequence[Floats],
    y: Floats,
    rows: Ints,
    p: Floats,
) -> Floats:
    """Compute P(Y ≤ y) under the mixture.

    The result is approximate where the remaining components cannot bring it close to `p`.
    """
    total, summed_weight, active = np.zeros(len(y)), np.zeros(len(y)), np.arange(len(y))
    for (distribution, _), row_weights in zip(components, component_weights, strict=True):
        models, active_indices = np.nonzero(active_weights := row_weights[:, rows[active]])
        if len(indices := active[active_indices]):
            stacked_rows = models * row_weights.shape[1] + rows[indices]
            probability = distribution.cdf(y[indices], stacked_rows)
            weights = active_weights[models, active_indices]
            total += np.bincount(indices, weights * probability, len(y))
            summed_weight += np.bincount(indices, weights, len(y))
        distance = np.abs(total[active] / summed_weight[active] - p[active])
        is_decided = 1 - summed_weight[active] < distance / 4
        if not len(active := active[~is_decided]):
            break
    return total / summed_weight


@np.errstate(all="ignore")
def compute_mixture_quantiles(
    components: Sequence[MixtureComponent], probabilities: Floats, negligible_weight: float = 0.0
) -> Floats:
    """Compute the quantiles of a mixture, by probability and row.

    The result is NaN where the models with unknown distributions have more than
    `negligible_weight`. It is fastest if `components` are in order of decreasing weight.
    """
    distributions = [component.distribution for component in components]
    weights = np.concatenate([component.weights for component in components])
    if len(weights) == 1 and (quantile := distributions[0].quantile):
        return np.array([quantile(p) for p in probabilities])
    typical_values = np.concatenate([distribution.typical_values for distribution in distributions])
    typical_values = typical_values.reshape(len(weights), -1)
    row_weights = weights[:, None] / weights.sum() * ~np.isnan(typical_values)
    is_known = row_weights.sum(axis=0) >= 1 - negligible_weight - 1e-12
    row_weights /= row_weights.sum(axis=0)
    component_ends = np.cumsum([len(component.weights) for component in components])
    component_weights = np.split(row_weights, component_ends[:-1])
    shape = len(probabilities), len(is_known)
    probability_indices, rows = np.nonzero(np.broadcast_to(is_known, shape))
    quantiles = np.full(shape, np.nan)
    span = (
        min(distribution.support[0] for distribution in distributions),
        max(distribution.support[1] for distribution in distributions),
    )
    start = typical_values[row_weights.argmax(axis=0)[rows], rows]
    width = np.abs(start) / 8
    discrete = all(distribution.discrete for distribution in distributions)
    # The first component's quantiles are close initial values that save most iterations.
    if len(components) > 1:
        initial_quantiles = compute_mixture_quantiles(components[:1], probabilities)[:, rows]
        has_initial = np.isfinite(initial_quantiles).all(axis=0)
        initial_values = initial_quantiles[probability_indices, np.arange(len(rows))]
        start = np.where(has_initial, initial_values, start)
        width = np.where(has_initial, np.ptp(initial_quantiles, axis=0) / 16, width)

    def compute_excess(y: Floats, rows: Ints, p: Floats) -> Floats:
        """Return the CDF minus `p` in normal scores, which are nearly linear in `y`."""
        probability = _compute_mixture_cdf(components, component_weights, y, rows, p)
        return np.asarray(ndtri(np.clip(probability, 1e-16, 1 - 1e-16)) - ndtri(p))

    args = (rows, probabilities[probability_indices])
    support_points = [
        distribution.support_points
        for distribution in distributions
        if distribution.support_points is not None
    ]
    if len(support_points) == len(distributions):
        support = np.unique(np.concatenate(support_points))

        def get_excess_by_index(index: Floats, rows: Ints, p: Floats) -> Floats:
            return compute_excess(support[index.astype(np.intp)], rows, p)

        last = len(support) - 1
        index = find_least_root(get_excess_by_index, args, 0.0, (0, last), last + 1, integer=True)
        support_indices = np.nan_to_num(index, nan=-1).astype(int)
        quantiles[probability_indices, rows] = np.append(support, np.nan)[support_indices]
    else:
        quantiles[probability_indices, rows] = find_least_root(
            compute_excess, args, start, span, width, discrete, 1e-10
        )
    return quantiles
