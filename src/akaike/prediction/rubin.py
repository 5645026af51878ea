"""Rubin's rules, and the missing-information penalty in effective parameters."""

from typing import NamedTuple

import numpy as np

from akaike.runtime.arrays import Floats


class RubinEstimates(NamedTuple):
    estimate: Floats
    se: Floats
    #: The degrees of freedom of Barnard and Rubin (1999).
    df: Floats
    #: The fraction of missing information.
    fmi: Floats


def pool_estimates(
    estimates: Floats, standard_errors: Floats, complete_df: Floats | float, inflation: float = 1.0
) -> RubinEstimates:
    """Pool `estimates` and `standard_errors` over the datasets along the first axis.

    The between-imputation variance already includes any overdispersion, so it is divided by the
    `inflation` that the caller will apply to the total variance.
    """
    m = len(estimates)
    with np.errstate(all="ignore"):
        between = (1 + 1 / m) * np.var(estimates - estimates[0], axis=0, ddof=1) / inflation
        total = np.mean(standard_errors**2, axis=0) + between
        between_fraction = np.where(total == 0, 0.0, between / total)
        df = np.asarray(complete_df, dtype=np.float64)
        observed_df = (1 - 2 / (df + 3)) * df * np.maximum(1 - between_fraction, 1e-4)
        df = 1 / (between_fraction**2 / (m - 1) + 1 / observed_df)
        mean = np.mean(estimates, axis=0)
    fmi = between_fraction + (1 - between_fraction) * 2 / (df + 3)
    return RubinEstimates(mean, np.sqrt(total), df, fmi)


def compute_missing_penalty(scores: Floats) -> Floats:
    """Return (1 + 1/M) tr(J⁻¹ cov(U)) from `scores` U by dataset and parameter.

    The scores must be whitened, so that the information J is the identity.
    """
    m = scores.shape[-2]
    return np.asarray((1 + 1 / m) * np.var(scores, axis=-2, ddof=1).sum(axis=-1))
