"""Exact linear relations among numeric columns, such as a total and its components.

Imputed values satisfy them only up to the residual variance. A model with all the columns would
then fit that noise, although it is aliased on complete data.
"""

from collections.abc import Sequence

import numpy as np

from akaike.imputation.variables import Variable
from akaike.numerics.qr import compute_column_basis, compute_null_space
from akaike.runtime.arrays import Floats

_TOLERANCE = 1e-9
# With fewer complete rows in excess of the number of columns, a relation may be spurious.
_MIN_EXCESS_ROWS = 5


def enforce_identities(
    draws: dict[str, Floats], variables: Sequence[Variable], counts: Floats
) -> dict[str, Floats]:
    """Project each row's `draws` onto the linear relations that the complete rows satisfy.

    Relations are detected only in rows with positive `counts`. Discrete columns are unchanged.
    """
    numeric = [variable for variable in variables if not variable.level_count]
    values = np.array([np.ones(len(counts)), *(variable.values for variable in numeric)]).T
    complete = values[(counts > 0) & ~np.isnan(values).any(axis=1)]
    if len(complete) < values.shape[1] + _MIN_EXCESS_ROWS:
        return draws
    centres, scales = np.r_[0.0, complete.mean(axis=0)[1:]], complete.std(axis=0)
    is_varying, scales = np.r_[True, scales[1:] > 0], np.where(scales > 0, scales, 1.0)
    root = np.linalg.qr((complete - centres) / scales * is_varying, mode="r")
    relations = compute_null_space(root, compute_column_basis(root, _TOLERANCE)).T * is_varying
    if not relations.any():
        return draws
    dataset_count = len(next(iter(draws.values())))
    completed = np.tile(values, (dataset_count, 1, 1))
    is_adjustable = np.isnan(values) & [False, *(not variable.is_discrete for variable in numeric)]
    incomplete = [(j, v) for j, v in enumerate(numeric, 1) if v.name in draws]
    for column, variable in incomplete:
        completed[:, variable.missing_rows, column] = draws[variable.name]
    violations = (completed - centres) / scales @ relations.T
    patterns, pattern_indices = np.unique(is_adjustable, axis=0, return_inverse=True)
    for index, pattern in enumerate(patterns):
        rows = pattern_indices == index
        completed[:, rows] -= violations[:, rows] @ np.linalg.pinv(relations * pattern).T * scales
    return draws | {v.name: completed[:, v.missing_rows, column] for column, v in incomplete}
