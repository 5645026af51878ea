"""The Python interface to Newton's method, for compiled and Python objectives."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from akaike.numerics.codes import COLD_START, GRADIENT, HOT_START, WARM_START
from akaike.numerics.kernels import newton, solver
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.linking import PackedTuple, get_kernel_address

_CALLBACK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4, *[ctypes.c_void_p] * 4)


class SolverConfig(NamedTuple):
    """The properties of a loss that configure its minimisation. See `Solver` for the fields."""

    metric: Floats
    #: Initial parameters, one set per row. A model starts from its nearest point to each.
    starts: Floats
    bounds: Floats
    roles: Ints
    n: float
    multistart_threshold: float = 0.0
    has_dual_bound: bool = False
    is_convex: bool = False
    hessian_cost: float = 2.0


class LossDerivatives(NamedTuple):
    loss: float
    gradient: Floats
    #: Empty unless requested.
    hessian: Floats


class MinimisationResult(NamedTuple):
    status: int
    loss: float
    coef: Floats
    inverse: Floats


#: A Python objective, which takes the columns, their values and a request.
type PythonObjective = Callable[[Ints, Floats, int], LossDerivatives]


@functools.cache
def _get_objective_address(objective: Any) -> int:
    return get_kernel_address(objective, *solver.OBJECTIVE_ARGUMENTS)


class Minimiser:
    """A single-threaded minimiser with workspace for models of up to `width` parameters."""

    #: The frequency of each row in the objective.
    counts: Floats
    #: The tolerance on twice the predicted decrease of the last step. That step is still taken, so
    #: the remaining error is much smaller.
    tolerance = 1e-15

    def __init__(
        self, config: SolverConfig, objective: Any, context: Any, width: int, memory: int = 0
    ) -> None:
        """`objective` is a kernel, and `context` is the tuple or address that it unpacks."""
        self.context, self.memory, width = context, np.zeros(memory), max(width, 1)
        self._packed = PackedTuple(context) if isinstance(context, tuple) else None
        self.solver = solver.Solver(
            _get_objective_address(objective),
            context if self._packed is None else self._packed.address,
            newton.get_minimiser_address(),
            config.metric,
            np.einsum("ij,jk->ik", config.starts, config.metric),
            *config[2:],
            np.zeros((6, width)),
            np.zeros((3, width, width)),
            np.zeros(1),
        )

    def evaluate(self, columns: Ints, coef: Floats, request: int) -> LossDerivatives:
        k, coef = len(columns), np.ascontiguousarray(coef)
        loss = solver.evaluate_objective_once(self.solver, columns, coef, request, self.memory)
        hessian = np.empty((0, k))
        if request != GRADIENT:
            lower, indices = self.solver.matrices[solver.HESSIAN_LAYER, :k, :k], np.arange(k)
            hessian = np.where(indices[:, None] >= indices, lower, lower.T)
        return LossDerivatives(loss, self.solver.vectors[solver.GRADIENT_ROW, :k].copy(), hessian)

    def minimise(
        self, columns: Ints, coef: Floats | None = None, inverse: Floats | None = None
    ) -> MinimisationResult:
        """Minimise over `columns`, from `coef` and the inverse Hessian `inverse` if given."""
        k = len(columns)
        start = COLD_START if coef is None else WARM_START if inverse is None else HOT_START
        coef = np.zeros(k) if coef is None else coef.copy()
        inverse = np.empty((k, k)) if inverse is None else inverse.copy()
        stopping_criteria = newton.NO_LIMITS, self.tolerance
        status, loss = newton.minimise(
            self.solver, columns, coef, inverse, self.memory, start, *stopping_criteria
        )
        self.raise_pending_error()
        return MinimisationResult(status, loss, coef, inverse)

    def raise_pending_error(self) -> None:
        """Raise any exception that the objective raised while a kernel was using `solver`."""


def _view_memory(memory_address: int, ctype: Any, *shape: int) -> Any:
    return np.ctypeslib.as_array(ctypes.cast(memory_address, ctypes.POINTER(ctype)), shape)


class PythonMinimiser(Minimiser):
    """A minimiser for a Python objective. Its exceptions, including Ctrl-C, propagate."""

    def __init__(self, config: SolverConfig, function: PythonObjective, width: int) -> None:
        errors = self._errors = list[BaseException]()

        def callback(request: int, k: int, stride: int, loss_address: int, *addresses: int) -> None:
            out = _view_memory(loss_address, ctypes.c_double, 1)
            out[0] = np.nan
            try:
                if not errors:
                    columns = _view_memory(addresses[0], ctypes.c_ssize_t, k)
                    coef = _view_memory(addresses[1], ctypes.c_double, k)
                    result = function(columns.copy(), coef.copy(), request)
                    gradient = _view_memory(addresses[2], ctypes.c_double, k)
                    hessian = _view_memory(addresses[3], ctypes.c_double, k, stride)
                    out[0], gradient[:] = result[:2]
                    hessian[: len(result.hessian), :k] = result.hessian
            except BaseException as error:
                errors.append(error)

        self._function, self._callback = function, _CALLBACK(callback)
        callback_address = ctypes.cast(self._callback, ctypes.c_void_p).value
        super().__init__(
            config._replace(has_dual_bound=False),
            solver.call_python_objective,
            callback_address,
            width,
            1,
        )

    def evaluate(self, columns: Ints, coef: Floats, request: int) -> LossDerivatives:
        return self._function(columns, coef, request)

    def raise_pending_error(self) -> None:
        if self._errors:
            raise self._errors.pop()


def sum_loss_derivatives(parts: list[LossDerivatives]) -> LossDerivatives:
    """Sum the losses and derivatives of several sets of rows."""
    with np.errstate(all="ignore"):
        losses, gradients, hessians = zip(*parts, strict=True)
        return LossDerivatives(np.sum(losses), np.sum(gradients, axis=0), np.sum(hessians, axis=0))
