"""A parsed formula: its response, its terms by part and its random terms."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from akaike.formula.syntax import Node
from akaike.runtime.errors import InputError

Term = tuple[Node, ...]
#: The calls that specify the terms of an additional linear predictor.
PART_NAMES = ("zero", "hurdle", "dispersion")


def format_term(term: Term) -> str:
    return ":".join(factor.text for factor in term)


@dataclass(frozen=True, eq=False)
class RandomTerm:
    #: The effects that vary between groups, as a formula with the model's response.
    effects: Formula
    #: The columns whose combinations define the groups.
    group: Term
    correlated: bool

    @property
    def key(self) -> object:
        """A key that is equal for equivalent random terms, however they are written."""
        terms = frozenset(map(frozenset, self.effects.terms))
        return frozenset(self.group), terms, self.effects.intercept, self.correlated

    @property
    def text(self) -> str:
        effects = self.effects.text.removeprefix(f"{self.effects.response.text} ~ ")
        return f"({effects} {'|' if self.correlated else '||'} {format_term(self.group)})"


@dataclass(frozen=True, eq=False)
class Formula:
    response: Node
    #: The mean's terms and then each part's, with main effects before interactions.
    terms: tuple[Term, ...]
    intercept: bool
    offsets: tuple[Node, ...]
    notes: tuple[str, ...] = ()
    #: The part name of each term, with "" for the mean. Empty if there are no parts.
    term_parts: tuple[str, ...] = ()
    #: The offsets of each part of the model, by part name.
    parts: Mapping[str, tuple[Node, ...]] = field(default_factory=dict)
    random: tuple[RandomTerm, ...] = ()
    strata: tuple[Node, ...] = ()
    #: The columns of `cluster()`, whose combinations are the independent units.
    cluster: Term = ()
    #: The `groups` column of the folds, which may identify the subjects of repeated events.
    fold_groups: str | None = None
    #: After `expand_degrees`: for a term's label, the labels of the terms of one degree less.
    lower_degrees: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def is_plain(self) -> bool:
        """Whether the formula has no parts, random terms or strata."""
        return not (self.parts or self.random or self.strata)

    def check_plain(self, caller_name: str) -> None:
        if not self.is_plain or self.cluster or self.response.is_call("Surv", "Interval"):
            raise InputError(
                f"{caller_name} takes no part such as zero(), random term, strata, cluster or "
                f"censored response, as in {self.text[:80]}. Give such a formula to fit, select or "
                "compare with data in memory."
            )

    @cached_property
    def labels(self) -> list[str]:
        part_names = self.term_parts or [""] * len(self.terms)
        pairs = zip(part_names, map(format_term, self.terms), strict=True)
        return [f"{part_name}({text})" if part_name else text for part_name, text in pairs]

    @property
    def grouping_nodes(self) -> list[Node]:
        """The expressions that define groups or strata."""
        return [*(node for term in self.random for node in term.group), *self.strata]

    def iter_nodes(self) -> Iterator[Node]:
        """Yield the right-hand side expressions, except `grouping_nodes`."""
        for terms in (self.terms, [self.offsets], self.parts.values()):
            yield from (node for term in terms for node in term)
        for random_term in self.random:
            yield from random_term.effects.iter_nodes()

    @cached_property
    def predictors(self) -> list[str]:
        nodes = [*self.iter_nodes(), *self.grouping_nodes]
        return list(dict.fromkeys(name for node in nodes for name in node.iter_columns()))

    @property
    def columns(self) -> list[str]:
        cluster = (name for node in self.cluster for name in node.iter_columns())
        return list(dict.fromkeys([*self.response.iter_columns(), *self.predictors, *cluster]))

    def get_part(self, name: str) -> Formula:
        """Return the formula of the linear predictor `name`."""
        if self.is_plain:
            return self
        terms = tuple(t for i, t in enumerate(self.terms) if self.get_part_name(i) == name)
        offsets = self.parts[name] if name else self.offsets
        return Formula(self.response, terms, self.intercept or bool(name), offsets)

    def get_part_name(self, term: int) -> str:
        return self.term_parts[term] if self.term_parts else ""

    def omit_lower_degrees(self, labels: Sequence[str]) -> tuple[str, ...]:
        """Return the term `labels` with each polynomial at its highest degree only."""
        implied = {lower for text in labels for lower in self.lower_degrees.get(text, ())}
        return tuple(text for text in labels if text not in implied)

    def format_submodels(self, models: Iterable[Sequence[str]]) -> list[str]:
        """Return the formula text of each of `models`, given as sequences of term labels."""
        if self.lower_degrees:
            models = map(self.omit_lower_degrees, models)
        prefix = f"{self.response.text} ~ {'' if self.intercept else '0 + '}"
        common_terms = [node.text for node in self.offsets] + [term.text for term in self.random]
        for call, nodes in ("strata", self.strata), ("cluster", self.cluster):
            common_terms += [f"{call}({', '.join(node.text for node in nodes)})"] * bool(nodes)
        suffix = "".join(f" + {text}" for text in common_terms)
        null_formula = f"{self.response.text} ~ {int(self.intercept)}{suffix}"
        if not self.parts:
            return [
                f"{prefix}{' + '.join(labels)}{suffix}" if labels else null_formula
                for labels in models
            ]
        part_by_label = dict(zip(self.labels, self.term_parts, strict=True))
        formulas = []
        for labels in models:
            mean_labels = [text for text in labels if not part_by_label[text]]
            formulas.append(
                f"{prefix}{' + '.join(mean_labels)}{suffix}" if mean_labels else null_formula
            )
            for name, offsets in self.parts.items():
                part_labels = [
                    text[len(name) + 1 : -1] for text in labels if part_by_label[text] == name
                ]
                part_labels += [offset.text for offset in offsets]
                formulas[-1] += f" + {name}({' + '.join(part_labels) or 1})"
        return formulas

    @property
    def text(self) -> str:
        return self.format_submodels([self.labels])[0]

    def select_terms(self, terms: Iterable[int]) -> Self:
        indices = sorted(terms)
        term_parts = tuple(self.term_parts[i] for i in indices) if self.term_parts else ()
        return replace(
            self, terms=tuple(self.terms[i] for i in indices), term_parts=term_parts, notes=()
        )

    def build_submodel(self, terms: Iterable[int]) -> Self:
        """Return the formula that the label of the model with `terms` parses to."""
        formula = self.select_terms(terms)
        if not self.lower_degrees:
            return formula
        labels = formula.omit_lower_degrees(formula.labels)
        return replace(formula.select_terms(map(formula.labels.index, labels)), lower_degrees={})
