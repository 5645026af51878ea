"""The design layouts of all parts of a formula."""

from akaike.formula.design import DesignLayout
from akaike.formula.evaluate import Evaluator
from akaike.formula.formula import Formula


class PartLayouts:
    def __init__(self, formula: Formula, evaluator: Evaluator, separable: bool) -> None:
        """With `separable`, code each term as if only its required terms were present."""
        self.formula, self.separable = formula, separable
        #: Layouts by part name, with "" for the mean. An intercept-only part has no entry.
        self.parts: dict[str, DesignLayout] = {}
        #: The index of each part's first term in the formula.
        self.first_term: dict[str, int] = {}
        #: For each term, the indices of all terms that it contains.
        self.required_terms: list[list[int]] = []
        for name in ("", *formula.parts):
            part_formula = formula.get_part(name)
            if not name or part_formula.terms or part_formula.offsets:
                self.parts[name] = DesignLayout(part_formula, evaluator, separable)
                first_index = len(self.required_terms)
                self.required_terms += [
                    [first_index + t for t in required]
                    for required in self.parts[name].required_terms
                ]
                self.first_term[name] = first_index
