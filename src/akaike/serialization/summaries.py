"""Summaries that replace the parts of a fit that could disclose individual rows."""

import numpy as np

from akaike.numerics.approximation import compute_gauss_rule
from akaike.runtime.arrays import Floats

#: The minimum number of rows that a summary pools.
MIN_POOLED_ROWS = 3
_MAX_NODES = 24


def build_smearing_rule(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    node_count = int(np.clip(len(np.unique(values)) // MIN_POOLED_ROWS, 1, _MAX_NODES))
    return compute_gauss_rule(values, weights, node_count)
