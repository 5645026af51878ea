"""Decode the records of a model file into regressions that can predict."""

from collections.abc import Hashable, Iterable
from functools import cache

import numpy as np
import pandas as pd

from akaike.core.designs import PredictorDesigns
from akaike.core.parameters import ParameterLayout
from akaike.core.predictor import Predictor
from akaike.core.response_spec import ResponseSpec
from akaike.core.result import ModelSpec
from akaike.data.table import FrameTable
from akaike.families.catalogue import build_family
from akaike.families.family import Family
from akaike.formula.evaluate import Evaluator, FittedState
from akaike.formula.formula import Formula, RandomTerm
from akaike.formula.groups import Groups, RandomDesign
from akaike.formula.syntax import Node
from akaike.formula.terms import parse_formula
from akaike.formula.transform import ResponseTransform
from akaike.models.regression.response_parser import apply_formula_parts
from akaike.prediction.factory import build_predictor
from akaike.prediction.pooled import PooledPredictor
from akaike.prediction.regression import RegressionPredictor
from akaike.runtime.arrays import ALL
from akaike.serialization.design import (
    SavedLayout,
    SavedLayouts,
    decode_expression,
    decode_factor,
    decode_fitted_state,
)
from akaike.serialization.document import Record, to_floats
from akaike.serialization.models import SavedModel
from akaike.serialization.results import decode_result
from akaike.serialization.version1 import build_limit_predictor


def _build_empty_groups(nodes: Iterable[Node], levels: list[list[Hashable]]) -> Groups:
    return Groups(tuple(nodes), [tuple(level) for level in levels], np.empty(0, np.intp))


def _decode_transform(
    record: Record, formula: Formula, fitted_state: FittedState
) -> ResponseTransform | None:
    if "transform" not in record:
        return None
    name = next(formula.response.iter_columns())
    starts = FrameTable(pd.DataFrame({name: to_floats(record["transform"]["starts"])}))
    state = {key: value for key, value in fitted_state.items() if key != ("dates", name)}
    return ResponseTransform(formula.response, Evaluator(starts, ALL, None, state))


class ModelReader:
    def __init__(self, document: Record) -> None:
        self._document = document
        self.table = FrameTable(pd.DataFrame(columns=document["inputs"]))
        self.table.notation = document["notation"]
        self._parse_node = cache(lambda *key: decode_expression(dict(key), self.table.resolve_name))
        self._state_items = [
            decode_fitted_state(
                record, self._decode_expression(record) if "expression" in record else None
            )
            for record in document["learnt"]
        ]

    def _decode_expression(self, record: Record) -> Node:
        return self._parse_node(*((key, record.get(key)) for key in ("expression", "line_first")))

    def decode_model(self, record: Record) -> SavedModel:
        predictors = list(map(self._decode_predictor, record.get("tables", [record])))
        first = predictors[0]
        predictor: Predictor = first
        if "tables" in record:
            predictor = PooledPredictor(predictors, float(to_floats(record["df"])))
        return SavedModel(first.spec, predictor, first.result.correction is not None)

    def _decode_predictor(self, record: Record) -> RegressionPredictor:
        formula = parse_formula(record["formula"], self.table)
        fitted_state: FittedState = {("dates", name): False for name in formula.predictors}
        fitted_state.update(self._state_items[index] for index in record["learnt"])
        family = apply_formula_parts(build_family(record["family"], record["link"]), formula)
        family = family.with_levels(tuple(record.get("levels", ())))
        transform = _decode_transform(record, formula, fitted_state)
        response = ResponseSpec(family=family, transform=transform)
        design = self._decode_designs(record, formula, family, fitted_state)
        spec = ModelSpec(response, design, self._document["n"], bool(record.get("several_trials")))
        if record.get("unidentified", {}).get("rays"):
            return build_limit_predictor(spec, decode_result(record, design), record)
        return build_predictor(spec, decode_result(record, design))

    def _decode_layout(
        self, formula: Formula, column_indices: list[int], fitted_state: FittedState
    ) -> SavedLayout:
        columns = []
        for index in column_indices:
            column = self._document["columns"][index]
            factors = [
                decode_factor(factor, self._decode_expression(factor), fitted_state)
                for factor in column["product"]
            ]
            columns.append((column["name"], factors))
        return SavedLayout(formula, columns, fitted_state)

    def _decode_random(
        self, term: RandomTerm, record: Record, fitted_state: FittedState
    ) -> RandomDesign:
        groups = _build_empty_groups(term.group, self._document["groups"][record["groups"]])
        layout = self._decode_layout(term.effects, record["design"], fitted_state)
        return RandomDesign(term, groups, layout.build_empty_design(), to_floats(record["mixing"]))

    def _decode_designs(
        self, record: Record, formula: Formula, family: Family, fitted_state: FittedState
    ) -> PredictorDesigns:
        parts = {
            "" if name == "mean" else name: column_indices
            for name, column_indices in record["design"].items()
        }
        # The mean comes first, in whatever order a JSON tool has left the keys.
        names = [name for name in ("", *formula.parts) if name in parts]
        layouts = {
            name: self._decode_layout(formula.get_part(name), parts[name], fitted_state)
            for name in names
        }
        terms = zip(formula.random, record.get("random", ()), strict=True)
        random = tuple(self._decode_random(term, item, fitted_state) for term, item in terms)
        strata = None
        if formula.strata:
            labels = [item["stratum"] for item in record["baseline"]["strata"]]
            strata = _build_empty_groups(formula.strata, labels)
        parameters = ParameterLayout(SavedLayouts(formula, {**layouts}), family, random)
        designs = {name: layout.build_empty_design() for name, layout in layouts.items()}
        return PredictorDesigns(parameters, designs, random, strata, np.empty(0))
