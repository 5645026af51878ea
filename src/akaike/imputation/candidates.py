"""Fit a candidate to imputed datasets."""

from akaike.adapters.estimator import Estimator
from akaike.core.fit import FittedModel
from akaike.core.frame import ModelFrame
from akaike.imputation.datasets import get_imputed_datasets
from akaike.imputation.estimators import fit_estimator
from akaike.imputation.pooled import PooledFit
from akaike.imputation.stack import ResponseStack
from akaike.models.model import Candidate, Formulas, Model
from akaike.runtime.parallel import Workers


def fit_imputed_candidate(
    candidate: Candidate, formulas: Formulas, frame: ModelFrame, seed: int, workers: Workers
) -> FittedModel:
    """Fit `candidate` to the imputed datasets of `frame`, and pool the results."""
    datasets = get_imputed_datasets(frame)
    assert datasets is not None
    match candidate:
        case Model():
            formula = formulas[candidate.formula]
            stack = ResponseStack.from_model(candidate, formula, datasets)
            layouts = stack.build_layouts(formula, separable=False)
            return PooledFit(candidate.formula, stack, layouts, workers)
        case Estimator():
            return fit_estimator(candidate, formulas[candidate.formula], datasets, seed)
    return candidate.fit(formulas, frame, seed, workers)
