"""Convert between a `FitResult` and the fields of a model's record."""

import numpy as np

from akaike.core.designs import ModelDesign, PredictorDesigns
from akaike.core.linear_predictors import list_linear_predictors
from akaike.core.non_estimable import NonEstimableSpace
from akaike.core.random_effects import EffectLayout
from akaike.core.result import FitResult, IntervalCorrection, RandomEffectEstimates
from akaike.formula.design import Design
from akaike.runtime.arrays import ALL, Bools, Ints
from akaike.serialization.baselines import decode_baseline
from akaike.serialization.document import Record, to_floats


def get_parameter_groups(design: ModelDesign) -> list[Ints]:
    """Return the parameter indices in file order: by predictor, and then the variances."""
    if isinstance(design, Design):
        groups = [predictor.columns for predictor in list_linear_predictors(design)]
        return [*groups, np.empty(0, np.intp)]
    return list(design.layout.columns)


def encode_random_terms(
    design: PredictorDesigns,
    terms: list[Record],
    result: FitResult,
    index: int,
    error_mask: Bools | slice = ALL,
) -> Record:
    """Complete the records `terms` from model `index` of `result`.

    `error_mask` selects the columns of the covariance root to retain.
    """
    ends = np.cumsum([len(term.free_entries) for term in design.random])
    factors = np.split(result.coefs[index, design.layout.columns[-1]], ends[:-1])
    terms = [
        term | {"covariance_factor": factor} for term, factor in zip(terms, factors, strict=True)
    ]
    if (effects := result.random_effects) is None:
        return {"random": terms}
    modes = np.where(effects.observed[:-1], effects.modes[index], np.nan)
    loadings, term_indices = effects.loadings[index][error_mask].T, _get_effect_indices(design)
    terms = [
        term | {"effects": modes[indices], "effect_slopes": loadings[indices]}
        for term, indices in zip(terms, term_indices, strict=True)
    ]
    rows, columns = np.argsort(np.concatenate(term_indices, axis=None))[effects.pairs]
    covariance = {"rows": rows, "columns": columns, "values": effects.covariances[index]}
    return {"random": terms, "effect_covariance": covariance}


def _get_effect_indices(design: PredictorDesigns) -> list[Ints]:
    return EffectLayout(design.random).get_term_effect_indices(design.random)


def _decode_random_effects(
    record: Record, design: PredictorDesigns
) -> RandomEffectEstimates | None:
    if (covariance := record.get("effect_covariance")) is None:
        return None
    indices = np.concatenate(_get_effect_indices(design), axis=None)
    order = np.argsort(indices)
    modes, loadings = (
        np.concatenate([np.concatenate(to_floats(term[key])) for term in record["random"]])[order]
        for key in ("effects", "effect_slopes")
    )
    return RandomEffectEstimates(
        np.append(~np.isnan(modes), False),
        np.nan_to_num(modes)[None],
        loadings.T[None],
        indices[np.array([covariance["rows"], covariance["columns"]])],
        to_floats(covariance["values"])[None],
    )


def _decode_correction(record: Record) -> IntervalCorrection | None:
    if (correction := record.get("interval_correction")) is None:
        return None
    coef, slopes = to_floats(correction["coef"]), correction["covariance_slopes"]
    slopes = None if slopes is None else to_floats(slopes)
    return IntervalCorrection(coef, correction["mean_df"], correction["saturated"], slopes)


def _decode_non_estimable(record: Record, parameter_count: int) -> NonEstimableSpace:
    if (space := record.get("unidentified")) is None:
        return NonEstimableSpace.empty(parameter_count)
    directions, rays = to_floats(space["directions"]).T, to_floats(space.get("rays", [])).T
    centre = to_floats(space["centre"]) if "centre" in space else None
    return NonEstimableSpace(directions, rays, space["tolerance"], centre)


def decode_result(record: Record, design: PredictorDesigns) -> FitResult:
    """Decode the estimates of `record`, whose parameters are those of `design`."""
    coefficients = [to_floats(item["coefficients"]) for item in record["predictors"]]
    factors = [to_floats(item["covariance_factor"]) for item in record.get("random", ())]
    coefs = np.concatenate([*coefficients, *factors]).reshape(1, len(design.layout))
    root = to_floats(record["covariance_root"])
    root = root if len(root) else np.empty((0, 0))
    classical = record.get("classical", {"residual_df": record.get("df", np.inf), "dispersion": 1})
    rule = record.get("transform", {}).get("smearing")
    baselines = [decode_baseline(record["baseline"], root.shape[1])] if "baseline" in record else ()
    return FitResult(
        coefs=coefs,
        covariance_roots=root[None],
        loglik=to_floats([record["loglik"]]),
        rank=to_floats([record["k"]]),
        edf=to_floats([record["k"]]),
        error_df=to_floats([classical["residual_df"]]),
        error_variance=to_floats([classical["dispersion"]]),
        non_estimable=_decode_non_estimable(record, len(design.layout)),
        overdispersion_df=float(record.get("overdispersion_df", np.inf)),
        eta_scale=float(record.get("unit", 1.0)),
        smearing=rule and (to_floats(rule["points"]), to_floats(rule["weights"])),
        random_effects=_decode_random_effects(record, design),
        correction=_decode_correction(record),
        baselines=baselines,
    )
