"""Covariances from the derivatives of a log-likelihood."""

import numpy as np

from akaike.core.sample import Sample
from akaike.numerics.qr import compute_inverse_root
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import UnavailableError

SINGULAR_INFORMATION = "its likelihood has no curvature at the maximum"


def compute_information_root(information: Floats) -> Floats:
    """Return the whitening matrix of `information`, or raise if it is not finite."""
    if not np.isfinite(root := compute_inverse_root(information)).all():
        raise UnavailableError(SINGULAR_INFORMATION)
    return root


def compute_sandwich_root(scores: Floats, sample: Sample) -> Floats:
    """Return W such that W Wᵀ is the sum of outer products of the independent units' scores."""
    has_count = sample.counts > 0
    scores, counts = scores[has_count], sample.counts[has_count]
    if not sample.is_grouped:
        unit_scores: Floats = scores * np.sqrt(counts)[:, None]
    else:
        units = sample.get_unit_codes()[has_count]
        unit_scores = np.zeros((units.max() + 1, scores.shape[1]))
        np.add.at(unit_scores, units, scores * counts[:, None])
    return np.asarray(np.linalg.qr(unit_scores, mode="r")).T
