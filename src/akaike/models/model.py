"""Unfitted model specifications: the candidate interface, and a regression."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from akaike.core.fit import FittedModel
from akaike.core.frame import ModelFrame
from akaike.core.response import Response
from akaike.families.catalogue import FAMILIES, build_family
from akaike.formula.formula import Formula
from akaike.models.absorbed.factor import AbsorbedFactor
from akaike.models.factory import fit_formula
from akaike.models.regression.response_parser import infer_default_family, read_response
from akaike.models.regression.subjects import attach_subjects
from akaike.runtime.errors import InputError, check_choice
from akaike.runtime.parallel import Workers
lazy from akaike.models.absorbed.fit import fit_absorbed

#: The parsed formulas of all candidates, keyed by formula text.
Formulas = Mapping[str, Formula]


class Candidate(ABC):
    """An unfitted model specification."""

    #: None for a candidate that reads the table without a formula.
    formula: str | None

    @abstractmethod
    def fit(
        self, formulas: Formulas, frame: ModelFrame, seed: int, workers: Workers
    ) -> FittedModel:
        """Fit the candidate to `frame`, the rows that all candidates share."""

    @property
    def regression_spec(self) -> Model | None:
        """The family, weights and frequencies of the candidate, or None if it has none."""
        return None

    @property
    def accepts_missing(self) -> bool:
        return False

    def find_unsupported_columns(self, formulas: Formulas, frame: ModelFrame) -> set[str]:
        """Return the predictors whose missing values are rejected despite `accepts_missing`."""
        return set()

    def with_options(self, defaults: Model) -> Candidate:
        """Return the candidate with its unset options taken from `defaults`."""
        return self

    def get_label(self, fit: FittedModel) -> str:
        """Return the label to use if the name of `fit` duplicates that of another fit."""
        return fit.name

    def to_refit_candidate(self, fit: FittedModel) -> Candidate | None:
        """Return a candidate that reproduces `fit` under the table's frequencies, or None."""
        return self


@dataclass(frozen=True)
class Model(Candidate):
    """A formula with its family, link and weights: a candidate for `compare`.

    An option that is None is taken from the call.

    Parameters
    ----------
    formula : str
        The model formula, such as ``"cost ~ age"``.
    family : str, optional
        The response distribution. If the call gives none either, it is inferred from the response.
    link : str, optional
        The link function. It is taken from the call only if the family equals the call's, and
        otherwise defaults to the family's own.
    trials : str, optional
        The column of binomial totals, for the ``"binomial"`` and ``"betabinomial"`` families.
    weights : str, optional
        The column of precision weights: a row with weight w has 1 / w of the usual variance.
    frequencies : str, optional
        The column that gives the number of times each row occurred.
    integration : {"laplace"}, optional
        Integrate random effects by Laplace's method, even where quadrature applies.

    Examples
    --------
    >>> import akaike as ak
    >>> data = {"x": [1, 2, 3, 4, 5, 6, 7, 8], "y": [1, 2, 2, 4, 7, 12, 21, 33]}
    >>> candidates = {
    ...     "log": ak.Model("y ~ x", family="poisson"),
    ...     "sqrt": ak.Model("y ~ x", family="poisson", link="sqrt"),
    ... }
    >>> ak.compare(candidates, data).table["model"].tolist()
    ['log', 'sqrt']
    """

    formula: str
    family: str | None = None
    link: str | None = None
    trials: str | None = None
    weights: str | None = None
    frequencies: str | None = None
    integration: str | None = None

    def __post_init__(self) -> None:
        for option, name in self.option_columns:
            if not isinstance(name, str):
                raise InputError(
                    f"{option} must be the name of a column, not a {type(name).__name__}."
                )
        if self.integration is not None:
            check_choice("integration", self.integration, ("laplace",))
        if self.family is None:
            return
        family = build_family(self.family, self.link)
        if self.trials is not None and family.weight_option != "trials":
            raise InputError("trials is only for family='binomial' or 'betabinomial'.")
        if self.weights is not None and family.weight_option != "weights":
            raise InputError(
                f"The {family.name} family takes no precision weights. Use frequencies for "
                "repeated rows, trials for binomial totals, or an offset for exposure. For least "
                "squares, give family='gaussian'."
            )

    @property
    def option_columns(self) -> list[tuple[str, str]]:
        options = {"trials": self.trials, "weights": self.weights, "frequencies": self.frequencies}
        return [(option, name) for option, name in options.items() if name is not None]

    @property
    def regression_spec(self) -> Self:
        return self

    def with_options(self, defaults: Model) -> Model:
        family = self.family or defaults.family
        inherited = dict(vars(defaults))
        if family is not None and build_family(family).weight_option != "trials":
            inherited["trials"] = None
        if family != defaults.family:
            inherited["link"] = None
        overrides = {name: value for name, value in vars(self).items() if value is not None}
        return Model(**inherited | overrides)

    def get_label(self, fit: FittedModel) -> str:
        prefix = " ".join(filter(None, [self.family, self.link]))
        return f"{prefix}: {self.formula}" if prefix else self.formula

    def to_refit_candidate(self, fit: FittedModel) -> Self:
        integration = "laplace" if fit.integration == "laplace" else self.integration
        return replace(self, frequencies=None, integration=integration)

    def fit(
        self, formulas: Formulas, frame: ModelFrame, seed: int, workers: Workers
    ) -> FittedModel:
        formula = formulas[self.formula]
        response = self.build_response(formula, frame)
        if (
            AbsorbedFactor.supports_response(response)
            and (factor := AbsorbedFactor.find_largest(formula, frame)) is not None
        ):
            return fit_absorbed(self.formula, formula, factor, response, frame, workers)
        return fit_formula(self.formula, formula, response, frame, workers)

    def resolve_family(self, formula: Formula, frame: ModelFrame) -> Self:
        """Return the model with its family inferred from the response, if `family` is None."""
        if self.family is not None:
            return self
        offsets = formula.offsets if self.link in (None, "log") else ()
        has_trials = self.trials is not None
        family = infer_default_family(
            formula.response, frame.build_evaluator(), has_trials, offsets
        )
        if self.link in FAMILIES["gaussian"].links and self.link not in FAMILIES[family].links:
            family = "gaussian"
        return replace(self, family=family)

    def build_response(self, formula: Formula, frame: ModelFrame) -> Response:
        family = build_family(str(self.resolve_family(formula, frame).family), self.link)
        response = read_response(formula, frame, family, self.trials or self.weights)
        response = attach_subjects(response, formula, frame)
        use_laplace = frame.use_laplace or self.integration is not None
        return replace(response, use_laplace=True) if use_laplace else response
