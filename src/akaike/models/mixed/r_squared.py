"""The residual variance on the link scale, for Nakagawa's R²."""

import numpy as np

from akaike.families.family import Family
from akaike.families.links import LINKS
from akaike.numerics.codes import SCALE
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats

# The variance of the latent variable that each link implies.
_LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}
_NORMAL_SCORES = np.linspace(-6, 6, 601)


def _compute_quantile_variance(values: Floats) -> float:
    """Return the variance of a distribution whose quantiles at `_NORMAL_SCORES` are `values`."""
    return float(np.cov(values, aweights=np.exp(-(_NORMAL_SCORES**2) / 2), ddof=0))


@np.errstate(all="ignore")
def compute_residual_variance(
    family: Family, precision: Floats, etas: list[Value], row_weights: Floats
) -> float:
    """Return the residual variance of a row whose mean is the average of the fitted means.

    A log link uses the lognormal approximation.
    """
    link = family.link
    weight = 1 / (row_weights @ (1 / precision))
    if family.discrete and link.name in _LATENT_VARIANCES:
        return _LATENT_VARIANCES[link.name]
    row = [
        link.apply(row_weights @ link.mean(etas[0])),
        *(np.sum(row_weights * eta) for eta in etas[1:]),
    ]
    mean = family.mean(weight, *row)
    if family.variance is not None:
        scales = (
            eta
            for predictor, eta in zip(family.predictors, row, strict=True)
            if predictor.role == SCALE
        )
        variance = family.variance(mean, *row[1:]) * np.exp(sum(scales)) / weight
    else:
        quantiles = family.quantile(LINKS["probit"].mean(_NORMAL_SCORES), weight, *row)
        if family.measure == "density":
            return _compute_quantile_variance(link.apply(quantiles))
        variance = _compute_quantile_variance(quantiles)
    if link.name == "log":
        return float(np.log1p(variance / mean**2))
    return float(variance / link.mean_derivative(row[0]) ** 2)
