"""The linear predictors of a design, for one model or a stack of models."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from akaike.core.designs import ModelDesign, PredictorDesigns, get_stratum_codes
from akaike.core.non_estimable import NonEstimableSpace
from akaike.formula.design import Design
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Floats, Ints


class LinearPredictor(NamedTuple):
    """The parameter indices, design matrix and offset of one linear predictor."""

    columns: Ints
    #: None for a single parameter.
    matrix: Floats | None
    offset: Floats | None = None


def list_linear_predictors(
    design: ModelDesign, matrix: Floats | None = None
) -> list[LinearPredictor]:
    """List the family's predictors. `matrix` replaces that of `design`, and removes its offsets.

    The last parameter of a least-squares model is the log of its variance.
    """
    values = design.matrix if matrix is None else matrix
    if isinstance(design, Design):
        indices, offset = np.arange(len(values) + 1), design.offset if matrix is None else None
        return [LinearPredictor(indices[:-1], values, offset), LinearPredictor(indices[-1:], None)]
    layout, has_offsets = design.layout, matrix is None and design.offsets.size
    return [
        LinearPredictor(columns, None)
        if layout.is_constant[index]
        else LinearPredictor(
            columns,
            values[layout.get_predictor_rows(index)],
            design.offsets[index] if has_offsets else None,
        )
        for index, columns in enumerate(layout.columns[:-1])
    ]


def compute_fixed_etas(
    design: ModelDesign,
    coefs: Floats,
    non_estimable: NonEstimableSpace,
    unmasked: Container[int] = (),
) -> list[Value]:
    """Compute the predictors without random effects, for each row of `coefs` in turn.

    A predictor is NaN where it is not estimable, unless its index is in `unmasked`. The constant
    predictor of a single model is a scalar.
    """
    etas, row_count = list[Value](), design.matrix.shape[1]
    for index, (columns, matrix, offset) in enumerate(list_linear_predictors(design)):
        if matrix is None:
            values = coefs[:, columns[0]]
            etas.append(values[0] if len(coefs) == 1 else values.repeat(row_count))
            continue
        eta = coefs[:, columns] @ matrix
        eta = (eta if offset is None else eta + offset).ravel()
        if non_estimable.directions.size and index not in unmasked:
            vectors = matrix if index else _centre_rows(design, matrix, non_estimable)
            eta = non_estimable.restrict_to(columns).mask_non_estimable(vectors, eta)
        etas.append(eta)
    return etas


def _centre_rows(design: ModelDesign, matrix: Floats, space: NonEstimableSpace) -> Floats:
    """Subtract from `matrix` the row that thresholds or a baseline hazard absorb."""
    if space.stratum_centres is not None and isinstance(design, PredictorDesigns):
        return matrix - space.stratum_centres[:, get_stratum_codes(design)]
    return matrix if space.centre is None else matrix - space.centre[:, None]
