"""Wald intervals that respect the range of the estimated quantity."""

import numpy as np
lazy from scipy.special import stdtrit

from akaike.core.predictor import Prediction, PredictionTarget
from akaike.families.links import LINKS, LOG_LOG, Link
from akaike.runtime.arrays import Bools, Floats


def compute_critical_value(level: float, df: Floats | float) -> Floats:
    """Return the two-sided quantile of Student's t, or of the normal if `df` is infinite."""
    return np.asarray(stdtrit(df, 0.5 + level / 2), dtype=np.float64)


def is_out_of_range(mean: Floats, bounds: tuple[float, float]) -> Bools:
    """Return where `mean` is outside `bounds` and so undefined, as an identity link allows."""
    return np.asarray((mean < bounds[0]) | (mean > bounds[1]))


def get_interval_link(bounds: tuple[float, float], target: PredictionTarget | None = None) -> Link:
    """Return the link on whose scale intervals are built, as estimates near `bounds` are skewed."""
    if target is not None and target.kind == "time":
        return LOG_LOG
    return LINKS["identity" if bounds[0] == -np.inf else "logit" if bounds == (0, 1) else "log"]


def build_wald_prediction(
    value: Floats,
    se: Floats,
    multiplier: Floats | float,
    bounds: tuple[float, float],
    target: PredictionTarget | None = None,
) -> Prediction:
    """Return `value` with an interval of `multiplier` standard errors, within `bounds`."""
    low, high = bounds
    link = get_interval_link(bounds, target)
    origin = 0.0 if low == -np.inf else low
    with np.errstate(all="ignore"):
        centre = link.apply(value - origin)
        half_width = np.where(se == 0, 0.0, multiplier * se / link.mean_derivative(centre))
    interval = (
        np.clip(origin + link.mean(centre + sign * half_width), low, high) for sign in (-1, 1)
    )
    return Prediction(value, se, *interval)


def split_value_and_se(sums: Floats) -> tuple[Floats, Floats]:
    """Return the first column of `sums` and its standard error; the others are its loadings."""
    se = np.where(np.isfinite(sums[:, 0]), np.linalg.norm(sums[:, 1:], axis=1), np.nan)
    return sums[:, 0], se
