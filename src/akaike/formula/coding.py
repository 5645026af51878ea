"""Term containment, and the coding of each term as design columns."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, groupby, product
from math import prod
from typing import NamedTuple, NoReturn

from akaike.formula.evaluate import (
    MAX_COLUMNS,
    SPLINES,
    Evaluator,
    build_linear_first_node,
    is_comparison,
    parse_call_options,
    parse_integer_option,
)
from akaike.formula.formula import Formula
from akaike.formula.syntax import Node
from akaike.runtime.errors import InputError


class DesignVariable(NamedTuple):
    """A numeric variable: an expression, one basis function or one level's indicator."""

    node: Node
    kind: str
    component: int = 0


#: A product of variables, as pairs of an index in `TermCoding.variables` and a power.
Monomial = tuple[tuple[int, int], ...]
#: One subspace of a term's span: its numeric factors and a subset of its categorical factors.
Atom = tuple[frozenset[int], frozenset[int]]
#: The name, variable index and power of one column of a factor.
type _FactorColumn = tuple[str, int, int]


class _CodedFactor(NamedTuple):
    #: The identifier of the base of the power, shared by all equivalent expressions.
    base: int
    power: int
    is_categorical: bool
    columns: Sequence[_FactorColumn]
    #: For a categorical factor, its treatment contrasts against the first level.
    contrasts: Sequence[_FactorColumn] = ()
    #: For a spline or `poly`, the base and power of its argument.
    linear_term: tuple[int, int] | None = None
    #: Whether it is a `poly`. Then `power` is its degree, and all degrees share `base`.
    is_polynomial: bool = False


def split_power(node: Node) -> tuple[Node, int]:
    while node.is_call("I") and not parse_call_options(node):
        node = node.children[0]
    if node.kind == "power":
        base, exponent = node.children[0], node.children[1].value
        if isinstance(exponent, float) and exponent.is_integer() and 1 <= exponent <= 100:
            return base, int(exponent)
    return node, 1


def _get_factor_name(node: Node) -> str:
    name = str(node.value) if node.kind == "name" and node.value != "Intercept" else node.text
    return "`Intercept`" if name == "Intercept" else name


def format_contrast_names(factor: Node, levels: Iterable[object]) -> list[str]:
    name = _get_factor_name(factor)
    return [f"{name}[T.{level}]" for level in levels]


def _raise_too_many_columns() -> NoReturn:
    raise InputError(
        f"The formula needs over {MAX_COLUMNS:,} design columns, which is the limit. "
        "Look for a factor with very many levels, or lower the order of interaction."
    )


class TermCoding:
    """A formula's terms as products of variables."""

    def __init__(self, formula: Formula, evaluator: Evaluator) -> None:
        self.intercept = formula.intercept
        self.variables: list[DesignVariable] = []
        self._variable_indices: dict[DesignVariable, int] = {}
        self._base_ids: dict[tuple[Node, bool], int] = {}
        self._factors: list[_CodedFactor] = []
        factor_indices: dict[Node, int] = {}
        for node in (node for term in formula.terms for node in term):
            if factor_indices.setdefault(node, len(factor_indices)) == len(self._factors):
                self._factors.append(self._build_factor(node, evaluator))
        self._terms = [tuple(factor_indices[node] for node in term) for term in formula.terms]
        #: For each term, the indices of all terms that it contains.
        self.required_terms = self._find_required_terms()
        #: The component factors of each split factor. A spline with its linear term has a linear
        #: and a nonlinear component. A `poly` with its linear term or another degree has one per
        #: degree.
        self._components: dict[int, tuple[int, ...]] = {}
        #: By base and degree, the component shared by all polynomials of one variable.
        self._degree_components: dict[tuple[int, int], int] = {}
        self._split_factors = [
            self._find_factors_to_split(term) for term in range(len(self._terms))
        ]
        base_counts = Counter(factor.base for factor in self._factors if factor.is_polynomial)
        if base_counts:
            for factors, split_factors in zip(self._terms, self._split_factors, strict=True):
                split_factors.update(f for f in factors if base_counts[self._factors[f].base] > 1)
        for factor in sorted(set().union(*self._split_factors)):
            self._split_factor(factor, list(factor_indices)[factor])

    def _register_variable(self, variable: DesignVariable) -> int:
        index = self._variable_indices.setdefault(variable, len(self._variable_indices))
        if index == len(self.variables):
            self.variables.append(variable)
        return index

    def _register_base(self, node: Node, is_categorical: bool = False) -> int:
        return self._base_ids.setdefault((node, is_categorical), len(self._base_ids))

    def _build_factor(self, node: Node, evaluator: Evaluator) -> _CodedFactor:
        name = _get_factor_name(node)
        if evaluator.is_categorical(node):
            levels = evaluator.evaluate_factor(node).levels
            if len(levels) > MAX_COLUMNS:
                _raise_too_many_columns()
            level_indices = [
                self._register_variable(DesignVariable(node, "level", i))
                for i in range(len(levels))
            ]
            indicators = [
                (f"{name}[{level}]", index, 1)
                for level, index in zip(levels, level_indices, strict=True)
            ]
            contrast_names = format_contrast_names(node, levels)
            contrasts = [
                (text, index, 1) for text, index in zip(contrast_names, level_indices, strict=True)
            ]
            if is_comparison(node):
                contrasts = [(name, index, 1) for index in level_indices]
            # A single level keeps a column, so that the term is reported as aliased, not dropped.
            base = self._register_base(node.children[0] if node.kind == "call" else node, True)
            return _CodedFactor(base, 1, True, indicators, contrasts[1:] or contrasts)
        if node.is_call("poly") and parse_integer_option(node, "raw", 0, 0):
            variable_index = self._register_variable(DesignVariable(node.children[0], "number"))
            powers = range(1, parse_integer_option(node, "degree", 1, 1) + 1)
            columns = [(f"{name}[{i}]", variable_index, i) for i in powers]
            return self._build_basis_factor(node, columns)
        if node.is_call("poly", *SPLINES):
            column_numbers = range(1, len(evaluator.evaluate_basis(node)) + 1)
            return self._build_basis_factor(node, self._build_basis_columns(node, column_numbers))
        root, power = split_power(node)
        variable_index = self._register_variable(DesignVariable(root, "number"))
        base = self._register_base(root)
        return _CodedFactor(base, power, False, [(name, variable_index, power)])

    def _build_basis_columns(self, node: Node, names: Iterable[object]) -> list[_FactorColumn]:
        return [
            (f"{node.text}[{name}]", self._register_variable(DesignVariable(node, "basis", i)), 1)
            for i, name in enumerate(names)
        ]

    def _build_basis_factor(self, call: Node, columns: Sequence[_FactorColumn]) -> _CodedFactor:
        root, power = split_power(call.children[0])
        linear_term = self._register_base(root), power
        if not call.is_call("poly"):
            base = self._register_base(call)
            return _CodedFactor(base, 1, False, columns, linear_term=linear_term)
        kind = "raw polynomial" if parse_integer_option(call, "raw", 0, 0) else "polynomial"
        base = self._register_base(Node(kind, "", call.children[:1]))
        return _CodedFactor(
            base, len(columns), False, columns, linear_term=linear_term, is_polynomial=True
        )

    def _get_signature(self, factors: Iterable[int]) -> Monomial:
        return build_monomial([(self._factors[f].base, self._factors[f].power) for f in factors])

    def _get_linearised_signatures(self, term: int) -> list[Monomial]:
        """Return the signatures of `term` with one or more bases replaced by their linear terms."""
        factors = [self._factors[f] for f in self._terms[term]]
        if not any(f.linear_term for f in factors):
            return []
        if 2 ** sum(f.linear_term is not None for f in factors) > MAX_COLUMNS:
            _raise_too_many_columns()
        choices = [[(f.base, f.power), *filter(None, [f.linear_term])] for f in factors]
        return [build_monomial(powers) for powers in product(*choices)][1:]

    def _find_factors_to_split(self, term: int) -> set[int]:
        basis_factors = [f for f in self._terms[term] if self._factors[f].linear_term]
        if not basis_factors:
            return set()
        required_powers = {
            power
            for t in self.required_terms[term]
            for power in self._get_signature(self._terms[t])
        }
        splittable = (
            f
            for f in basis_factors
            if len(self._factors[f].columns) > 1 or self._factors[f].is_polynomial
        )
        return {f for f in splittable if self._factors[f].linear_term in required_powers}

    def _split_factor(self, factor: int, node: Node) -> None:
        original = self._factors[factor]
        assert original.linear_term is not None
        if original.is_polynomial:
            keys = [(original.base, degree) for degree in range(1, original.power + 1)]
            for key, column in zip(keys, original.columns, strict=True):
                if key not in self._degree_components:
                    self._degree_components[key] = len(self._factors)
                    base, power = original.linear_term if key[1] == 1 else key
                    self._factors.append(_CodedFactor(base, power, False, [column]))
            self._components[factor] = tuple(self._degree_components[key] for key in keys)
            return
        names = ["line", *(f"curve {i}" for i in range(1, len(original.columns)))]
        columns = self._build_basis_columns(build_linear_first_node(node), names)
        self._components[factor] = len(self._factors), len(self._factors) + 1
        self._factors.append(_CodedFactor(*original.linear_term, False, columns[:1]))
        self._factors.append(original._replace(columns=columns[1:]))

    def _find_required_terms(self) -> list[list[int]]:
        signatures = list(map(self._get_signature, self._terms))
        terms_by_signature: dict[Monomial, list[int]] = {}
        for term, signature in enumerate(signatures):
            terms_by_signature.setdefault(signature, []).append(term)

        def iter_contained(signature: Monomial) -> Iterable[Monomial]:
            if prod(power + 1 for _, power in signature) <= max(len(terms_by_signature), 2):
                return iter_divisors(signature)
            powers = dict(signature)
            return (
                s
                for s in terms_by_signature
                if all(powers.get(base, 0) >= power for base, power in s)
            )

        def find_required(term: int, term_signature: Monomial) -> list[int]:
            if (
                is_single_variable(term_signature)
                and not self._factors[self._terms[term][0]].linear_term
            ):
                return []
            lower_signatures = {
                s
                for variant in (term_signature, *self._get_linearised_signatures(term))
                for s in iter_contained(variant)
            }
            return sorted(
                t
                for s in lower_signatures
                if s != term_signature
                for t in terms_by_signature.get(s, ())
            )

        return [
            find_required(term, term_signature) for term, term_signature in enumerate(signatures)
        ]

    def get_atoms(self, term: int) -> list[Atom]:
        """Return the atoms of the span of `term`, with the highest-order atom last.

        For a spline or polynomial, linear components that its required terms span are omitted.
        """
        atoms = self._enumerate_atoms(term)
        if not self._split_factors[term]:
            return atoms
        spanned = {
            (self._get_signature(n), c)
            for t in self.required_terms[term]
            for n, c in self._enumerate_atoms(t)
        }
        unspanned = [(n, c) for n, c in atoms[:-1] if (self._get_signature(n), c) not in spanned]
        return unspanned + atoms[-1:]

    def _get_components(self, term: int, factor: int) -> tuple[int, ...]:
        return self._components[factor] if factor in self._split_factors[term] else (factor,)

    def _enumerate_atoms(self, term: int) -> list[Atom]:
        factors = self._terms[term]
        numeric = frozenset(f for f in factors if not self._factors[f].is_categorical)
        if len(numeric) == len(factors) and not self._split_factors[term]:
            return [(numeric, frozenset())]
        categorical = [f for f in factors if f not in numeric]
        if 2 ** len(categorical) > MAX_COLUMNS:
            _raise_too_many_columns()
        sizes = range(len(categorical) + 1)
        subsets = [frozenset(s) for size in sizes for s in combinations(categorical, size)]
        selections = product(*(self._get_components(term, f) for f in factors if f in numeric))
        return [(frozenset(selection), subset) for selection in selections for subset in subsets]

    def count_columns(self, atom: Atom) -> int:
        numeric, categorical = atom
        sizes = [len(self._factors[f].columns) for f in numeric]
        return prod(sizes + [len(self._factors[f].contrasts) for f in categorical])

    def get_sequential_atoms(self, terms: Sequence[int]) -> list[list[Atom]]:
        """Return, for each of `terms` in order, the atoms that earlier terms do not span."""
        spanned: set[Atom] = {(frozenset(), frozenset())} if self.intercept else set()
        added_atoms = []
        for term in terms:
            atoms = self.get_atoms(term)
            added_atoms.append([atom for atom in atoms[:-1] if atom not in spanned] + atoms[-1:])
            spanned.update(atoms)
        return added_atoms

    def get_marginal_atoms(self, term: int) -> list[Atom]:
        """Return the atoms that `term` adds to the model of its required terms."""
        return self.get_sequential_atoms([*self.required_terms[term], term])[-1]

    def build_columns(
        self, atoms: Sequence[Sequence[Atom]], terms: Sequence[int]
    ) -> list[list[tuple[str, Monomial]]]:
        """Return the name and monomial of each column of each of `terms`."""
        column_count = sum(self.count_columns(atom) for term_atoms in atoms for atom in term_atoms)
        if self.intercept + column_count > MAX_COLUMNS:
            _raise_too_many_columns()
        return [
            list(self._iter_term_columns(term, term_atoms))
            for term, term_atoms in zip(terms, atoms, strict=True)
        ]

    def _list_components(self, term: int, factor: int) -> list[tuple[int, Sequence[_FactorColumn]]]:
        """Return each component of `factor` with its columns, named after `factor` if shared."""
        original, components = self._factors[factor], self._get_components(term, factor)
        if original.is_polynomial and factor in self._split_factors[term]:
            return [
                (component, [column])
                for component, column in zip(components, original.columns, strict=True)
            ]
        return [(component, self._factors[component].columns) for component in components]

    def _iter_term_columns(
        self, term: int, atoms: Sequence[Atom]
    ) -> Iterator[tuple[str, Monomial]]:
        factors = self._terms[term]
        if len(factors) == len(atoms) == 1 and not (self._split_factors[term] or atoms[0][1]):
            yield from ((name, ((v, p),)) for name, v, p in self._factors[factors[0]].columns)
            return
        components = [component for f in factors for component in self._list_components(term, f)]
        groups = groupby(atoms, key=lambda atom: atom[0])
        for numeric, block in ((n, b) for n, group in groups for b in _merge_atoms(list(group))):
            choices = [
                columns if block.get(f, True) else self._factors[f].contrasts
                for f, columns in components
                if f in block or f in numeric
            ]
            # The first factor varies fastest, as in R.
            for selection in product(*reversed(choices)):
                name = ":".join(column[0] for column in reversed(selection))
                yield name, build_monomial([column[1:] for column in selection])


def _merge_atoms(atoms: Sequence[Atom]) -> list[dict[int, bool]]:
    """Merge an atom and its product with a factor's contrasts into full indicator coding.

    Each returned block maps its categorical factors to whether they use all their levels.
    """
    blocks = [dict.fromkeys(categorical, False) for _, categorical in atoms]
    for factor in sorted(atoms[-1][1]) if len(blocks) > 1 else ():
        unmatched = {frozenset(b.items()): b for b in blocks if factor not in b}
        merged = []
        for block in (b for b in blocks if factor in b):
            other_factors = frozenset(item for item in block.items() if item[0] != factor)
            merged.append(block | {factor: unmatched.pop(other_factors, None) is not None})
        blocks = [*unmatched.values(), *merged]
    return blocks


def is_single_variable(powers: Monomial) -> bool:
    """Return whether the monomial is one variable to the power 1, the most common case."""
    return len(powers) == 1 and powers[0][1] == 1


def build_monomial(powers: Sequence[tuple[int, int]]) -> Monomial:
    if len(powers) == 1:
        return (powers[0],)
    total_powers: dict[int, int] = {}
    for variable, power in powers:
        total_powers[variable] = total_powers.get(variable, 0) + power
    return tuple(sorted(total_powers.items()))


def iter_divisors(dividend: Monomial, varying: Sequence[int] | None = None) -> Iterator[Monomial]:
    """Yield the monomials obtained by lowering powers of `varying` (default: all variables)."""
    ranges = [range(p + 1) if varying is None or v in varying else (p,) for v, p in dividend]
    for powers in product(*ranges):
        yield tuple((v, p) for (v, _), p in zip(dividend, powers, strict=True) if p)
