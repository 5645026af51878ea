"""Codes shared by objectives and the minimiser. Importing them does not load Numba."""

from typing import Any

import numpy as np

# These are NumPy integers because Numba recompiles a kernel for each Python integer literal.
# Requests to an objective: the loss and gradient; also the Hessian; the information matrix for
# standard errors; or a proven bound on the decrease that remains after a Newton step.
GRADIENT: Any = np.int64(0)
HESSIAN: Any = np.int64(1)
INFORMATION: Any = np.int64(2)
DUALITY_GAP: Any = np.int64(3)

#: Start modes: no initial values, initial coefficients, or those and an inverse Hessian.
COLD_START: Any = np.int64(0)
WARM_START: Any = np.int64(1)
HOT_START: Any = np.int64(2)

#: Fit statuses. A minimum at a limit has the bits SEPARATED, BOUNDARY or both. For a status of
#: PERFECT_FIT or above, the loss is not the minimum.
CONVERGED, SEPARATED, BOUNDARY, PERFECT_FIT, ABANDONED, FAILED = 0, 1, 2, 4, 8, 16

#: Parameter roles, which determine the status at a limit. A MEAN coefficient diverges under
#: separation. An AUXILIARY parameter that diverges or reaches a bound is on a boundary, as is a
#: standard DEVIATION of 0. A SCALE is auxiliary, but its lower bound indicates a perfect fit.
MEAN, DEVIATION, AUXILIARY, SCALE = range(4)
