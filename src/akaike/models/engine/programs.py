"""A family's loss and its derivatives in the predictors, as compiled loops over rows."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from akaike.families.family import Family
from akaike.numerics.codegen import (
    CompiledProgram,
    cache_first_result,
    find_ancestors,
    find_dependants,
    get_operands,
)
from akaike.numerics.tracing import ONE, Expr, Value, as_expr, differentiate_expr, make_variable
from akaike.runtime.arrays import Floats

#: The outputs that follow the loss and the scores. "gradient": none. "hessian": the lower triangle
#: of the Hessian, column by column. "information": the same for the expected information of a
#: classical GLM, with Pearson's χ² as the loss. "outer": the same for the outer product of the
#: scores. "laplace" and "laplace_hessian": the derivatives of the mean's curvature, then the first
#: column of the Hessian or all of it, respectively.
ProgramKind = Literal["gradient", "hessian", "information", "outer", "laplace", "laplace_hessian"]


class RowPrograms:
    """Lazily compiled programs, each of which multiplies its outputs by the row counts."""

    def __init__(
        self, family: Family, is_constant: tuple[int, ...], weighted: bool, censored: bool
    ) -> None:
        self._key = (family, is_constant, weighted, censored)
        self.family = family
        self._eta = [make_variable(f"eta{p}") for p in range(len(is_constant))]
        self._scalars = [
            eta for eta, is_scalar in zip(self._eta, is_constant, strict=True) if is_scalar
        ]
        self._row_variables = [make_variable("y"), make_variable("w") if weighted else ONE]
        self._row_variables += [make_variable("upper"), make_variable("entry")] * censored
        self._inputs = [
            make_variable("count"),
            *(node for node in self._row_variables if node is not ONE),
        ]
        with np.errstate(all="ignore"):
            self._loss = as_expr(-family.log_likelihood(self._row_variables, *self._eta))
        self._precomputed = _find_costly_constants(self._loss, self._inputs, self._eta)
        self._precompute_program = (
            CompiledProgram(self._inputs, self._precomputed) if self._precomputed else None
        )
        self._programs: dict[ProgramKind, CompiledProgram] = {}

    def __reduce__(self) -> tuple[Callable[..., RowPrograms], tuple[object, ...]]:
        return get_row_programs, self._key

    def prepare_data(self, counts: Floats, row: Sequence[Floats]) -> Floats:
        """Return the programs' input: the counts, the response and values precomputed from it."""
        inputs = [
            counts,
            *(v for v, node in zip(row, self._row_variables, strict=True) if node is not ONE),
        ]
        if self._precompute_program is None:
            return CompiledProgram.build_padded_rows(inputs, 0)
        return self._precompute_program.run(inputs)

    def __getitem__(self, kind: ProgramKind) -> CompiledProgram:
        if kind not in self._programs:
            with np.errstate(all="ignore"):
                count = self._inputs[0]
                # A row with a count of 0 may be outside the support of the model.
                outputs = [
                    np.where(count > 0, count * output, 0.0) for output in self._build_outputs(kind)
                ]
            program = CompiledProgram(
                self._eta, outputs, [*self._inputs, *self._precomputed], self._scalars
            )
            self._programs.setdefault(kind, program)
        return self._programs[kind]

    def _build_outputs(self, kind: ProgramKind) -> list[Value]:
        eta, predictor_count = self._eta, len(self._eta)
        first = [differentiate_expr(self._loss, eta_variable) for eta_variable in eta]
        if kind == "gradient":
            return [self._loss, *first]
        pairs = [
            (p, q)
            for q in range(1 if kind == "laplace" else predictor_count)
            for p in range(q, predictor_count)
        ]
        if kind == "information":
            chi_square, expected = self._build_classical_terms()
            return [chi_square, *first, expected, *(float(p == q) for p, q in pairs[1:])]
        if kind == "outer":
            return [self._loss, *first, *(first[p] * first[q] for p, q in pairs)]
        second = [differentiate_expr(first[q], eta[p]) for p, q in pairs]
        third = (
            [differentiate_expr(second[0], eta_variable) for eta_variable in eta]
            if kind != "hessian"
            else []
        )
        return [self._loss, *first, *third, *second]

    def _build_classical_terms(self) -> tuple[Value, Value]:
        y, w, *_ = self._row_variables
        eta = self._eta
        link = self.family.link
        assert self.family.variance is not None
        mu = link.mean(eta[0])
        variance = as_expr(self.family.variance(mu, *eta[1:]))
        precision = np.where(variance > 0, w / variance, 0.0)
        return precision * (y - mu) ** 2, precision * differentiate_expr(mu, eta[0]) ** 2


def _find_costly_constants(loss: Expr, inputs: Sequence[Expr], eta: Sequence[Expr]) -> list[Expr]:
    """Return the parameter-free subexpressions of `loss` that are worth precomputing."""
    nodes = find_ancestors([loss])
    varying = find_dependants(nodes, [*eta, *(node for node in nodes if node.op == "index")])
    fixed = [node for node in nodes if node not in varying]
    calls = (node for node in find_dependants(fixed, inputs) if node.op in ("curve", "div", "sqrt"))
    costly = find_dependants(fixed, calls)
    frontier = (
        arg for node in nodes if node in varying for arg in get_operands(node) if arg in costly
    )
    return list(
        dict.fromkeys(node for node in frontier if node.op not in ("lt", "le", "eq", "and"))
    )


@cache_first_result
def get_row_programs(
    family: Family, is_constant: tuple[int, ...], weighted: bool, censored: bool
) -> RowPrograms:
    return RowPrograms(family, is_constant, weighted, censored)
