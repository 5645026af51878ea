"""Satterthwaite's degrees of freedom."""

import numpy as np

from akaike.runtime.arrays import Floats


def get_satterthwaite_df(
    covariance_slopes: Floats,
    loadings: Floats,
    other_variance: Floats | float = 0.0,
    other_slopes: Floats | float = 0.0,
) -> Floats:
    """Return 2 v² / var(v) for the variance v of each column of `loadings`.

    v also includes `other_variance`, whose derivatives by error and column are `other_slopes`.
    """
    fixed = loadings[: covariance_slopes.shape[1]]
    slopes = np.array([np.sum(slope @ fixed * fixed, axis=0) for slope in covariance_slopes])
    variance = np.sum(fixed**2, axis=0) + other_variance
    with np.errstate(all="ignore"):
        df = 2 / np.sum(((slopes + other_slopes) / variance) ** 2, axis=0)
    return np.where(variance == 0, np.inf, df)
