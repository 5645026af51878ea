"""A scikit-learn estimator as a candidate, on the same rows and scale as other candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.base import clone, is_classifier

from akaike.adapters.nan_support import get_nan_support
from akaike.adapters.sklearn_introspection import (
    clone_with_seed,
    get_named_columns,
    reject_frozen_estimator,
)
from akaike.core.fit import FittedModel
from akaike.core.frame import ModelFrame
from akaike.core.predictor import FunctionPredictor, Prediction, Predictor
from akaike.core.sample import Sample
from akaike.data.rows import find_missing_masks
from akaike.data.stacked import StackedTable
from akaike.data.table import Table
from akaike.data.views import FilledTable
from akaike.formula.design import DesignLayout, find_factor_columns
from akaike.formula.evaluate import Evaluator
from akaike.formula.formula import Formula
from akaike.formula.syntax import Node
from akaike.formula.transform import ResponseTransform
from akaike.models.model import Candidate, Formulas
from akaike.runtime.arrays import ALL, Bools, Floats, RowIndexer
from akaike.runtime.errors import InputError, UnavailableError, check_limit, format_count
from akaike.runtime.parallel import SERIAL, Workers

# An estimator is fitted to rows that are repeated according to `frequencies`.
_MAX_COPIED_ROWS, _MAX_COPIED_VALUES = 20_000_000, 200_000_000


class Estimator(Candidate):
    """A scikit-learn regressor or binary classifier as a candidate for `compare`.

    An estimator has no AIC, so a comparison that includes one is ranked by `cv_mse` by default.

    Parameters
    ----------
    formula : str
        The response and the feature columns. Features keep their original units, factors become
        indicators, and there is no intercept column. Offsets are not supported.
    estimator : scikit-learn estimator
        An instance with `fit`, `predict` and `get_params`. It is cloned for each fit, and any
        `random_state` that is None is derived from `seed`. A classifier needs a response with two
        levels, and predicts the probability of the last.

    Examples
    --------
    >>> import akaike as ak
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> data = {"x": list(range(40)), "y": [0.0] * 20 + [5.0] * 20}
    >>> tree = ak.Estimator("y ~ x", DecisionTreeRegressor(max_depth=1))
    >>> ranking = ak.compare({"line": "y ~ x", "tree": tree}, data, cv=5)
    >>> ranking.table["model"].tolist()
    ['tree', 'line']
    """

    __module__ = "akaike"
    formula: str

    def __init__(self, formula: str, estimator: Any) -> None:
        if not isinstance(formula, str):
            raise InputError("Write Estimator(formula, estimator), with a formula such as 'y ~ x'.")
        if isinstance(estimator, type):
            name = estimator.__name__
            raise InputError(f"Estimator takes an instance, {name}(), not the class {name}.")
        if not all(hasattr(estimator, method) for method in ("fit", "predict", "get_params")):
            raise InputError(
                f"A {type(estimator).__name__} is not a scikit-learn regressor or classifier: "
                "it needs fit, predict and get_params."
            )
        reject_frozen_estimator(estimator)
        self.formula = formula
        self.estimator = estimator

    def __repr__(self) -> str:
        return f"Estimator({self.formula!r}, {self.estimator!r})"

    @property
    def accepts_missing(self) -> bool:
        """Whether NaN is accepted; with a ColumnTransformer, see `find_unsupported_columns`."""
        has_transformer = get_named_columns(self.estimator) is not None
        return has_transformer or bool(get_nan_support(self.estimator, None).all())

    def find_unsupported_columns(self, formulas: Formulas, frame: ModelFrame) -> set[str]:
        if (named_inputs := get_named_columns(self.estimator)) is None:
            return set()
        formula = formulas[self.formula]
        formula.check_plain("An Estimator")
        layout, features = self._build_features(formula, frame, frame.build_evaluator())
        supported = get_nan_support(self.estimator, layout.to_frame(features, named_inputs))
        # Row i has a missing value in predictor i only.
        names = formula.predictors
        missing_masks = dict(zip(names, np.eye(len(names), dtype=bool), strict=True))
        probe_features = layout.to_features(np.zeros((len(layout), len(names))), missing_masks)
        probe = layout.to_frame(probe_features, named_inputs)
        unsupported = compress(names, (probe.isna().to_numpy() & ~supported).any(axis=1))
        return set(filter(frame.table.count_missing, unsupported))

    def _build_features(
        self, formula: Formula, model_frame: ModelFrame, evaluator: Evaluator
    ) -> tuple[_RawLayout, Floats]:
        missing_masks: dict[str, Bools] = {}
        if self.accepts_missing:
            rows = np.arange(len(model_frame.table))[model_frame.positions]
            table, missing_masks = _fill_missing(
                formula, FilledTable(model_frame.table, rows, {}), len(rows)
            )
            evaluator = Evaluator(table, ALL, model_frame.counts, evaluator.fitted_state)
        layout = _RawLayout(formula, evaluator, separable=False)
        return layout, layout.to_features(layout.build_matrix(evaluator, SERIAL), missing_masks)

    def fit(
        self, formulas: Formulas, frame: ModelFrame, seed: int, workers: Workers
    ) -> FittedModel:
        return self.fit_rows(formulas[self.formula], frame, seed)

    def fit_rows(self, formula: Formula, model_frame: ModelFrame, seed: int) -> RegressorFit:
        name = f"{type(self.estimator).__name__}: {self.formula}"
        if formula.offsets:
            raise InputError(
                f"An estimator cannot take {formula.offsets[0].text}, as it has no linear "
                "predictor. Give that column as an ordinary predictor."
            )
        evaluator = model_frame.build_evaluator()
        is_classification = bool(is_classifier(self.estimator))
        y, transform = _read_response(formula, evaluator, is_classification)
        formula.check_plain("An Estimator")
        layout, features = self._build_features(formula, model_frame, evaluator)
        check_limit(
            "With an Estimator, the sum of frequencies",
            round(float(model_frame.counts.sum())),
            max(len(y), min(_MAX_COPIED_ROWS, _MAX_COPIED_VALUES // max(features.shape[1], 1))),
        )
        template = clone_with_seed(self.estimator, seed)
        named_inputs = get_named_columns(self.estimator)
        feature_frame = None if named_inputs is None else layout.to_frame(features, named_inputs)
        support = get_nan_support(template, feature_frame)
        task = _EstimatorTask(name, template, layout, features, y, transform, named_inputs, support)
        sample = model_frame.build_sample(y, next(formula.response.iter_columns()))
        return (ClassifierFit if is_classification else RegressorFit)(task, sample)


def _fill_missing(
    formula: Formula, table: Table, training_row_count: int
) -> tuple[Table, dict[str, Bools]]:
    """Fill missing predictors from the first `training_row_count` rows of `table`.

    Also return the missing-value masks, so that NaN can be restored after the terms are evaluated.
    """
    missing_masks = find_missing_masks(table, formula.predictors, find_factor_columns(formula))
    source_rows = {}
    for name, mask in missing_masks.items():
        if mask[:training_row_count].all():
            raise InputError(f"Column {name!r} has no values. Leave it out of the formula.")
        source_rows[name] = np.arange(len(table))
        source_rows[name][mask] = np.resize(np.flatnonzero(~mask[:training_row_count]), mask.sum())
    return FilledTable(table, np.arange(len(table)), source_rows), missing_masks


class _RawLayout(DesignLayout):
    """A layout that keeps the original units, on which penalties and distances depend."""

    def _fit_standardisation(self, values: list[Any]) -> None:
        self.centre, self.scale = [0.0] * len(values), [1.0] * len(values)

    def to_features(self, matrix: Floats, missing_masks: dict[str, Bools]) -> Floats:
        for term, (start, stop) in zip(self.formula.terms, pairwise(self.starts), strict=False):
            term_columns = {name for node in term for name in node.iter_columns()}
            for name in term_columns & missing_masks.keys():
                matrix[start:stop, missing_masks[name]] = np.nan
        return np.ascontiguousarray(matrix[int(self.formula.intercept) :].T)

    def to_frame(self, features: Floats, named_inputs: set[str]) -> pd.DataFrame:
        """Return `features` as a data frame.

        A factor in `named_inputs` becomes one column of labels, for an encoder.
        """
        first_column = int(self.formula.intercept)
        frame = pd.DataFrame(features, columns=self.names[first_column:], copy=True)
        for term, (node, *other_nodes) in enumerate(self.formula.terms):
            column = str(next(node.iter_columns(), ""))
            if (
                not other_nodes
                and column in named_inputs
                and column not in frame
                and self._is_factor(node)
            ):
                start, stop = self.starts[term : term + 2]
                levels = np.array(self.fitted_state[node], dtype=object)
                indicator_names = self.names[start:stop]
                # Under treatment coding the first level has no indicator.
                indicator_codes = np.arange(len(levels) - len(indicator_names), len(levels))
                codes = frame[indicator_names].to_numpy() @ indicator_codes
                column_index = frame.columns.tolist().index(indicator_names[0])
                labels = np.append(levels, np.nan)[np.nan_to_num(codes, nan=-1).astype(np.intp)]
                frame = frame.drop(columns=indicator_names)
                frame.insert(column_index, column, labels)
        return frame

    def _is_factor(self, node: Node) -> bool:
        return any(
            variable.node == node and variable.kind == "level" for variable in self.variables
        )


def _read_response(
    formula: Formula, evaluator: Evaluator, is_classification: bool
) -> tuple[Floats, ResponseTransform | None]:
    """Return the untransformed response and its transformation, or None for the latter."""
    node = formula.response
    if is_classification or evaluator.is_categorical(node):
        labels = evaluator.evaluate_factor(node)
        if len(labels.levels) != 2:
            raise InputError(
                f"The response {node.text} has {format_count(len(labels.levels), 'level')}. "
                "A classifier needs two, and a regressor needs numbers."
            )
        return labels.codes.astype(np.float64), None
    if node.kind == "name":
        return evaluator.evaluate(node), None
    if node.is_call("cbind") or len(set(node.iter_columns())) > 1:
        raise InputError(
            f"An estimator's response must be one column, not {node.text}. Compute it as a column."
        )
    transform = ResponseTransform(node, evaluator)
    if np.isfinite(transform.z).all() and np.isfinite(transform.slope).all():
        transform.check_monotone()
    return transform.y, transform


@dataclass(frozen=True, eq=False)
class _EstimatorTask:
    """The data and settings that all refits of an estimator share."""

    name: str
    template: Any
    layout: _RawLayout
    features: Floats
    y: Floats
    transform: ResponseTransform | None
    #: The columns that the estimator selects by name. None if it takes an array.
    named_inputs: set[str] | None
    #: Whether each input column of the estimator may contain NaN.
    nan_support: Bools

    def find_supported_rows(self, features: Floats) -> Bools:
        """Return the mask of rows that have NaN only in columns that support it."""
        missing = np.isnan(features)
        if self.named_inputs is not None:
            missing = self.layout.to_frame(features, self.named_inputs).isna().to_numpy()
        return np.asarray(~(missing & ~self.nan_support).any(axis=1))

    def to_estimator_input(self, features: Floats) -> Floats | pd.DataFrame:
        """Return a copy of `features` for the estimator, as an array if possible.

        Arrays are faster, and some estimators reject column names such as `g[T.b]`.
        """
        if self.named_inputs is None:
            return features.copy()
        return self.layout.to_frame(features, self.named_inputs)

    @property
    def target(self) -> Floats:
        return self.y if self.transform is None else self.transform.z


class RegressorFit(FittedModel):
    """A fitted regressor. Without `k` or a likelihood, it is scored only on held-out rows."""

    sample: Sample
    k = loglik = np.nan
    has_likelihood = False

    def __init__(self, task: _EstimatorTask, sample: Sample) -> None:
        self._task = task
        self.sample = sample
        self.name = task.name
        self.flags = {}
        if not (finite := np.isfinite(task.target)).all():
            row_name = sample.get_row_name(int(np.argmin(finite)))
            self.flags["unsupported"] = f"{task.layout.formula.response.text} fails in {row_name}"
            return
        # Repeated rows work for every estimator, whereas the meaning of sample weights varies.
        rows = np.repeat(np.arange(len(sample)), np.rint(sample.counts).astype(np.intp))
        try:
            features = task.to_estimator_input(task.features[rows])
            self.estimator = clone(task.template).fit(features, task.target[rows])
            # Some estimators, such as nearest neighbours with too few rows, fail only in `predict`.
            self.estimator.predict(task.to_estimator_input(task.features[:1]))
        except Exception as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            self.flags["not_converged"] = f"its fit raised {type(error).__name__}: {cause}"

    def _predict_raw(self, features: Floats) -> Floats:
        predictions = self.estimator.predict(self._task.to_estimator_input(features))
        return np.asarray(predictions, dtype=np.float64).ravel()

    def _predict_means(self, features: Floats) -> Floats:
        task, counts = self._task, self.sample.counts
        output = self._predict_raw(features)
        if task.transform is None:
            return output
        if task.transform.is_affine:
            return task.transform.invert(output)
        has_count = counts > 0
        residuals = task.target[has_count] - self._predict_raw(task.features[has_count])
        return task.transform.compute_smeared_mean(
            output, np.ones(len(output)), residuals, counts[has_count]
        )

    def _predict_supported_means(self, features: Floats) -> Floats:
        means = np.full(len(features), np.nan)
        is_supported = self._task.find_supported_rows(features)
        if self.is_usable and is_supported.any():
            means[is_supported] = self._predict_means(features[is_supported])
        return means

    def mean(self, rows: RowIndexer = ALL) -> Floats:
        return self._predict_supported_means(self._task.features[rows])

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        raise UnavailableError("it predicts values, not their probabilities")

    def refit(self, counts: Floats) -> FittedModel:
        return type(self)(self._task, self.sample.with_frequencies(counts))

    def refit_on_table(self, table: Table, counts: Floats) -> RegressorFit:
        """Refit the estimator to `table`, another version of the same rows."""
        layout = self._task.layout
        features = layout.to_features(layout.transform_table(table)[0], {})
        task = replace(self._task, features=features)
        return type(self)(task, replace(self.sample, table=table, counts=counts))

    def get_predictor(self) -> Predictor:
        return FunctionPredictor(self._predict_table)

    def _predict_table(self, new_table: Table, level: float) -> Prediction:
        layout, missing_masks = self._task.layout, dict[str, Bools]()
        if self._task.nan_support.any():
            sample, row_count = self.sample, len(self.sample)
            training_rows = np.arange(len(sample.table))[sample.positions]
            training_table = FilledTable(sample.table, training_rows, {})
            combined, missing_masks = _fill_missing(
                layout.formula, StackedTable(training_table, new_table), row_count
            )
            new_table = combined.take(np.arange(row_count, len(combined)))
            missing_masks = {name: mask[row_count:] for name, mask in missing_masks.items()}
        features = layout.to_features(layout.transform_table(new_table)[0], missing_masks)
        mean = self._predict_supported_means(features)
        return Prediction(mean, *np.full((3, len(mean)), np.nan))

    @property
    def predictors(self) -> Sequence[str]:
        return self._task.layout.formula.predictors


class ClassifierFit(RegressorFit):
    """A fitted classifier whose mean is the event probability, or else the predicted class."""

    mean_range = (0.0, 1.0)

    def __init__(self, task: _EstimatorTask, sample: Sample) -> None:
        super().__init__(task, sample)
        if hasattr(getattr(self, "estimator", task.template), "predict_proba"):
            self.measure = "probability"

    def _predict_probabilities(self, features: Floats) -> Floats:
        """Return probabilities for classes 0 and 1, even if training had only one class."""
        probabilities = np.zeros((len(features), 2))
        classes = np.asarray(self.estimator.classes_, dtype=np.intp)
        estimator_input = self._task.to_estimator_input(features)
        probabilities[:, classes] = self.estimator.predict_proba(estimator_input)
        return probabilities

    def _predict_means(self, features: Floats) -> Floats:
        if self.measure:
            return self._predict_probabilities(features)[:, 1]
        return self._predict_raw(features)

    def log_density(self, rows: RowIndexer = ALL) -> Floats:
        if not self.measure:
            return super().log_density(rows)
        y = self._task.y[rows].astype(np.intp)
        if not self.is_usable:
            return np.full(len(y), np.nan)
        with np.errstate(divide="ignore"):
            probabilities = self._predict_probabilities(self._task.features[rows])
            return np.log(probabilities[np.arange(len(y)), y])
