"""Draw the random effects from their posterior distribution.

Residuals at the predicted effects are too small and are correlated. At one posterior draw they are
independent, each with its distribution under a correct model (Waagepetersen, 2006).
"""

import numpy as np

from akaike.core.response import Response
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats, Ints

# A random walk with steps of 2.4 standard deviations mixes in about four steps.
_SWEEP_COUNT, _PROPOSAL_SCALE, _DIFFERENCE_STEP = 25, 2.4, 1e-2


def draw_eta(
    response: Response,
    etas: list[Value],
    u: Floats,
    index: Ints,
    v: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Return the mean's predictor after Metropolis steps from the modes `u`.

    `etas[0]` is that predictor at `u`. By slot and row, `index` gives the effect and `v` its
    loading. The effects of one slot share no row.
    """
    eta, *other_etas = etas
    u = u.copy()
    counts = response.sample.counts / response.sample.count_unit

    def compute_log_density(eta: Floats) -> Floats:
        values = np.nan_to_num(response.log_density([eta, *other_etas]), nan=-1e100, neginf=-1e100)
        return np.asarray(counts * values)

    current, proposal_sds = compute_log_density(eta), []
    for effect, loading in zip(index, v, strict=True):
        low, high = (
            compute_log_density(eta + side * _DIFFERENCE_STEP * loading) for side in (-1, 1)
        )
        curvature = np.bincount(effect, 2 * current - low - high, len(u)) / _DIFFERENCE_STEP**2
        proposal_sds.append(_PROPOSAL_SCALE / np.sqrt(1 + np.maximum(curvature, 0)))
    for _ in range(_SWEEP_COUNT):
        for effect, loading, proposal_sd in zip(index, v, proposal_sds, strict=True):
            step = np.zeros(len(u))
            step[effect] = (proposal_sd * rng.standard_normal(len(u)))[effect]
            proposed = compute_log_density(proposed_eta := eta + step[effect] * loading)
            log_ratio = np.bincount(effect, proposed - current, len(u)) - step * (u + step / 2)
            accepted = log_ratio > -rng.standard_exponential(len(u))
            u += accepted * step
            eta = np.where(accepted[effect], proposed_eta, eta)
            current = np.where(accepted[effect], proposed, current)
    return np.asarray(eta)
