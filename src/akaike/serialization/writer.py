"""Encode fitted regressions as the records of a model file."""

from typing import cast

import numpy as np

from akaike.core.baseline import BaselineHazard
from akaike.core.designs import ModelDesign, PredictorDesigns
from akaike.core.fit import FittedModel
from akaike.core.response_spec import is_classical
from akaike.core.result import FitResult, ModelSpec
from akaike.formula.design import Design, DesignLayout
from akaike.formula.syntax import Node
from akaike.models.regression.base import RegressionFit
from akaike.prediction.regression import RegressionPredictor
from akaike.runtime.arrays import Ints
from akaike.runtime.errors import InputError, UnavailableError, format_list
from akaike.serialization import summaries
from akaike.serialization.baselines import StratumKnots, choose_stratum_knots, encode_baseline
from akaike.serialization.design import encode_columns, encode_fitted_state
from akaike.serialization.document import Record, RecordPool
from akaike.serialization.knots import MIN_EVENTS
from akaike.serialization.results import encode_random_terms, get_parameter_groups
lazy from akaike.models.cox.fit import CoxFit

STRATUM_PREDICTOR_NOTE = (
    "A saved model has a predictor that the strata determine, and the file does not say how. So "
    "it gives no prediction where the fit gives one. Leave that predictor out."
)
INTERPOLATED_BASELINE_NOTE = (
    f"The saved baseline hazard is interpolated over blocks of at least {MIN_EVENTS} events, so "
    "its survival estimates and times, that of the last event included, are approximate."
)
POPULATION_MODEL_NOTE = (
    "The saved file has no group effects, so it predicts every group as a new one."
)


def _encode_response(spec: ModelSpec, result: FitResult) -> Record:
    response, record = spec.response, Record()
    if response.family.is_categorical:
        record["levels"] = response.family.levels
    if spec.has_trials:
        record["several_trials"] = True
    if response.transform is not None:
        halves = np.array_split(np.sort(response.transform.y), 2)
        record["transform"] = {"starts": [half.mean() for half in halves]}
    if result.smearing is not None:
        points, weights = summaries.build_smearing_rule(*result.smearing)
        record["transform"]["smearing"] = {"points": points, "weights": weights}
    if is_classical(spec.formula, response):
        record["classical"] = {
            "residual_df": result.error_df[0],
            "dispersion": result.error_variance[0],
        }
        record |= {"unit": result.eta_scale} if response.needs_smearing else {}
    elif np.isfinite(result.error_df[0]):
        record["df"] = result.error_df[0]
    return record


class ModelWriter:
    """An encoder of fits that collects the records shared by the models of one file."""

    def __init__(self, exact_baseline: bool, group_effects: bool | None) -> None:
        self.exact_baseline, self.group_effects = exact_baseline, group_effects
        # Keyed by the expressions in `strata()`. Models share knots, because different knots could
        # be combined to reveal finer steps.
        self._knots: dict[frozenset[Node], StratumKnots] = {}
        self._pools = {name: RecordPool() for name in ("learnt", "columns", "groups")}
        self.inputs: dict[str, None] = {}
        #: Notes on how the saved models differ from the fits.
        self.notes: dict[str, None] = {}

    @property
    def shared_records(self) -> Record:
        return {name: pool.records for name, pool in self._pools.items()}

    def encode_fit(self, source_fit: FittedModel) -> Record:
        if not source_fit.selected_fit.formulas:
            raise UnavailableError(
                f"{source_fit.name} is an outside model, which requires its own code to run. Save "
                "it with its own library, or with pickle"
            )
        fit = cast(RegressionFit, source_fit.selected_fit.explicit_fit)
        fit.require_usable()
        self.inputs |= dict.fromkeys(fit.formula.columns)
        record = {
            "name": source_fit.name,
            "formula": fit.formula.text,
            "family": fit.response.family.name,
            "link": fit.response.link.name,
            "k": fit.k,
            "loglik": fit.loglik,
            "estimates": fit.get_coefficients()["estimate"].to_dict(),
        }
        if fit.measure == "partial":
            self._prepare_baseline(cast(list[CoxFit], fit.imputation_fits or [fit]))
        if np.isfinite(fit.overdispersion_df):
            record["overdispersion_df"] = fit.overdispersion_df
        if fit.imputation_fits:
            return record | {
                "df": fit.error_df,
                "tables": list(map(self.encode_fit, fit.imputation_fits)),
            }
        is_population = fit.formula.random and not self.group_effects
        predicting_fit = fit.with_unseen_groups() if is_population else fit
        predictor = cast(RegressionPredictor, predicting_fit.get_predictor())
        return record | self._encode_result(predictor.spec, predictor.result)

    def _prepare_baseline(self, fits: list[CoxFit]) -> None:
        """Choose the knots of the baseline of `fits`, and note what the file will omit."""
        for fit in fits:
            space, design = fit.for_prediction.solution.non_estimable, fit.design
            fit.for_prediction.require_usable()
            if fit.formula.strata and space.centre is not None:
                deviations = design.matrix[1:] - space.centre[:, None]
                if np.isnan(space.mask_non_estimable(deviations, np.zeros(len(fit.sample)))).any():
                    self.notes[STRATUM_PREDICTOR_NOTE] = None
        strata = frozenset(fits[0].formula.strata)
        if not self.exact_baseline and strata not in self._knots:
            self._knots[strata] = choose_stratum_knots(fits)
            self.notes[INTERPOLATED_BASELINE_NOTE] = None

    def _encode_result(self, spec: ModelSpec, result: FitResult) -> Record:
        groups, predictors = get_parameter_groups(spec.design), spec.response.family.predictors
        order, space = np.concatenate(groups), result.non_estimable
        record = _encode_response(spec, result) | self._encode_design(spec)
        record["predictors"] = [
            {"name": predictor.name or "mean", "coefficients": result.coefs[0, indices]}
            for predictor, indices in zip(predictors, groups, strict=False)
        ]
        record["covariance_root"] = result.covariance_roots[0, order]
        if space.directions.size:
            directions = np.pad(space.directions, ((0, len(order) - len(space.directions)), (0, 0)))
            record["unidentified"] = {
                "directions": directions[order].T,
                "tolerance": space.tolerance,
            }
            if space.centre is not None:
                record["unidentified"]["centre"] = space.centre
        if isinstance(spec.design, PredictorDesigns) and spec.design.random:
            record |= self._encode_random(spec.design, result, order)
        if result.baselines:
            record["baseline"] = self.encode_baseline(spec.design, result.baselines[0])
        return record

    def encode_baseline(self, design: ModelDesign, baseline: BaselineHazard) -> Record:
        """Encode the `baseline` of a fit that is already encoded, or of one of its sub-models."""
        assert isinstance(design, PredictorDesigns)
        strata = frozenset(design.layout.formula.strata)
        knots = None if self.exact_baseline else self._knots[strata]
        return encode_baseline(baseline, design.strata, knots)

    def _encode_columns(self, layout: DesignLayout) -> list[int]:
        return list(map(self._pools["columns"].add_record, encode_columns(layout)))

    def _encode_design(self, spec: ModelSpec) -> Record:
        design, transform = spec.design, spec.response.transform
        if isinstance(design, Design):
            layouts, all_layouts = {"": design.layout}, [design.layout]
        else:
            layouts = design.layout.layouts
            all_layouts = [*layouts.values(), *(term.design.layout for term in design.random)]
        sources = [
            ([*(v.node for v in layout.variables), *layout.formula.offsets], layout.fitted_state)
            for layout in all_layouts
        ]
        sources += [([transform.node], transform.fitted_state)] if transform else []
        state_records = (record for source in sources for record in encode_fitted_state(*source))
        return {
            "learnt": sorted(set(map(self._pools["learnt"].add_record, state_records))),
            "design": {
                part or "mean": self._encode_columns(layout) for part, layout in layouts.items()
            },
        }

    def _encode_random(self, design: PredictorDesigns, result: FitResult, order: Ints) -> Record:
        if self.group_effects is None:
            names = format_list(dict.fromkeys(term.groups.name for term in design.random))
            raise InputError(
                f"The model has an effect for each group of {names}, which may identify people. "
                "Give group_effects=True to store each group's label and effect, or "
                "group_effects=False to store only the population model."
            )
        terms = [
            {
                "term": term.term.text,
                "groups": self._pools["groups"].add_record(
                    term.groups.levels if self.group_effects else []
                ),
                "design": self._encode_columns(term.design.layout),
                "mixing": term.conditioning_matrix,
            }
            for term in design.random
        ]
        record: Record = {"unit": result.eta_scale}
        if (correction := result.correction) is not None:
            record["interval_correction"] = {
                "coef": correction.coef[order],
                "mean_df": correction.mean_df,
                "saturated": correction.saturated,
                "covariance_slopes": correction.covariance_slopes,
            }
        if not self.group_effects:
            self.notes[POPULATION_MODEL_NOTE] = None
        return record | encode_random_terms(design, terms, result, 0)
