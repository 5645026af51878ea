"""Identify the directions and margins along which a fit diverges."""

from typing import NamedTuple

import numpy as np

from akaike.models.engine.objective import Objective
from akaike.numerics.qr import (
    compute_column_basis,
    compute_null_space,
    compute_r_factor,
    project_onto_directions,
)
from akaike.runtime.arrays import Floats, Ints


class Separation(NamedTuple):
    #: Indices of the parameters that the likelihood still identifies.
    finite: Ints
    #: One column for each unidentified direction.
    directions: Floats
    #: For the diverging margins: their signed, normalised components in `directions`, their row
    #: indices, and their signed vectors.
    rays: Floats
    rows: Ints
    vectors: Floats
    #: The unsigned vectors of all margins that vary along `directions`, and their rows' counts.
    unidentified_vectors: Floats
    unidentified_counts: Floats


def find_separation(objective: Objective, theta: Floats) -> Separation:
    vectors, flat, signs, rows = objective.compute_margins(theta)
    tolerance = objective.layout.tolerance
    variances = objective.layout.columns[-1]
    root = compute_r_factor(vectors, np.where(flat, 0.0, 1.0), objective.workers)
    root = np.vstack([root, np.eye(len(theta))[variances]])
    basis = compute_column_basis(root, tolerance)
    directions = compute_null_space(root, basis)
    components = np.zeros((0, len(flat)))
    if directions.size:
        components = project_onto_directions(directions, vectors, tolerance)
    unidentified = flat & (components != 0).any(axis=0)
    diverging = unidentified & (signs != 0)
    rays = (components * signs)[:, diverging] / np.linalg.norm(components[:, diverging], axis=0)
    return Separation(
        basis.independent_columns,
        directions,
        rays,
        rows[diverging],
        (vectors * signs)[:, diverging],
        vectors[:, unidentified],
        objective.counts[rows[unidentified]],
    )
