"""Encode a search's sub-models, using the same estimates as `predict`.

A batch warm-starts each fit from the previous one. If the likelihood has several maxima, a model's
estimates therefore depend on its batch, so the same batch is refitted here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from akaike.core.designs import ModelLayout, PredictorDesigns
from akaike.families.family import Family
from akaike.models.regression.base import RegressionFit
from akaike.models.regression.batch import RegressionBatch
from akaike.prediction.regression import RegressionPredictor
from akaike.runtime.arrays import Bools, Ints
from akaike.search.problem import SubsetProblem
from akaike.search.space import NO_TERM, unpack_models
from akaike.serialization.document import Record
from akaike.serialization.results import encode_random_terms, get_parameter_groups
from akaike.serialization.writer import ModelWriter
lazy from akaike.imputation.problem import PooledProblem


class BatchMember(NamedTuple):
    """A model, identified by its row in the batch in which `predict` fits it."""

    batch: Ints
    row: int

    @property
    def model(self) -> Ints:
        return np.asarray(self.batch[self.row])


def get_model_key(model: Ints) -> frozenset[int]:
    return frozenset(model[model != NO_TERM].tolist())


def _subset_design(
    family: Family, design: Record, index_groups: list[Ints], parameter_mask: Bools
) -> Record:
    """Return the columns of `design` that `parameter_mask` retains.

    An intercept that is absorbed by thresholds or a baseline has a column but no parameter.
    """
    subset = {}
    for predictor, indices in zip(family.predictors, index_groups, strict=False):
        if predictor.part is not None and (part := predictor.part or "mean") in design:
            unparameterised = np.ones(len(design[part]) - len(indices), dtype=bool)
            column_mask = np.r_[unparameterised, parameter_mask[indices]]
            subset[part] = np.array(design[part], np.intp)[column_mask]
    return subset


def _iter_submodel_records(
    writer: ModelWriter,
    template: Record,
    batch: RegressionBatch,
    models: Sequence[Sequence[int]],
) -> Iterator[Record]:
    """Yield the records of `models`, derived from the full model's record `template`.

    Each record retains the `loglik` of `template`.
    """
    design, result, groups = batch.design, batch.build_result(), get_parameter_groups(batch.design)
    layout, index_groups, order = design.layout, groups[:-1], np.concatenate(groups)
    template = {key: value for key, value in template.items() if key != "unidentified"}
    if "effect_covariance" not in template:
        result = replace(result, random_effects=None)
    for index, terms in enumerate(models):
        coef, root = result.coefs[index], result.covariance_roots[index]
        error_mask = root.any(axis=0)
        formula = layout.formula.select_terms(sorted(terms))
        parameter_mask = np.arange(len(coef)) >= len(layout)
        parameter_mask[layout.get_column_indices(sorted(terms))] = True
        reported = layout.display_order[parameter_mask[layout.display_order]]
        estimates = layout.to_raw[reported] @ coef[: len(layout)]
        record = template | {
            "name": (text := formula.text),
            "formula": text,
            "k": int(parameter_mask.sum()),
            "estimates": dict(zip([layout.names[j] for j in reported], estimates, strict=True)),
            "design": _subset_design(
                batch.response.family, template["design"], index_groups, parameter_mask
            ),
            "predictors": [
                {"name": predictor["name"], "coefficients": coef[indices[parameter_mask[indices]]]}
                for predictor, indices in zip(template["predictors"], index_groups, strict=True)
            ],
            "covariance_root": root[np.ix_(order[parameter_mask[order]], error_mask)],
        }
        if "classical" in template:
            record["classical"] = {
                "residual_df": result.error_df[index],
                "dispersion": result.error_variance[index],
            }
        if isinstance(design, PredictorDesigns) and design.random:
            record |= encode_random_terms(design, template["random"], result, index, error_mask)
        if result.baselines:
            baseline = result.baselines[index]
            baseline = baseline._replace(slopes=baseline.slopes[error_mask])
            record["baseline"] = writer.encode_baseline(design, baseline)
        yield record


class MemberEncoder:
    """An encoder of one problem's models. The caller sets each record's `loglik`."""

    def __init__(self, problem: SubsetProblem, writer: ModelWriter) -> None:
        self._problem, self._writer = problem, writer
        self.full_fit = full_fit = cast(RegressionFit, problem.fit_full_model().explicit_fit)
        self._template: Record | None = None
        self._layout: ModelLayout | None = None
        self._dataset_encoders: list[MemberEncoder] = []
        if full_fit.is_usable and full_fit.formulas and not full_fit.response.needs_smearing:
            self._template = writer.encode_fit(full_fit.get_uncorrected())
            if full_fit.imputation_fits:
                problems = cast(PooledProblem, problem).dataset_problems
                self._dataset_encoders = [MemberEncoder(dataset, writer) for dataset in problems]
            else:
                predictor = full_fit.get_uncorrected().with_unseen_groups().get_predictor()
                self._layout = cast(RegressionPredictor, predictor).spec.design.layout

    def _encode_batched_models(
        self, models: Ints, selected: Bools
    ) -> tuple[dict[int, Record], Bools]:
        """Return the records that use the full model's columns, and the unbatched rows' mask."""
        records, remaining = dict[int, Record](), np.ones_like(selected)
        for rows, batch in self._problem.iter_batches(models) if self._template else ():
            if self._template is None or batch.design.layout is not self._layout:
                break
            remaining[rows] = False
            if (mask := selected[rows]).any():
                selected_batch, terms = batch.take(mask), unpack_models(models[rows[mask]])
                submodel_records = _iter_submodel_records(
                    self._writer, self._template, selected_batch, terms
                )
                records.update(zip(rows[mask].tolist(), submodel_records, strict=True))
        return records, remaining

    def encode_models(self, models: Ints, selected: Bools) -> dict[int, Record]:
        """Return the records of the `selected` models by row. Pooled models may be missing."""
        if self._dataset_encoders:
            return self._encode_pooled(models, selected)
        records, remaining = self._encode_batched_models(models, selected)
        for row in np.flatnonzero(selected & remaining).tolist():
            fit = self._problem.fit(sorted(get_model_key(models[row])))
            records[row] = self._writer.encode_fit(fit.get_uncorrected())
        return records

    def _encode_pooled(self, models: Ints, selected: Bools) -> dict[int, Record]:
        assert self._template is not None
        # All datasets of a pooled model must share their columns, which separate fits do not.
        tables = [
            encoder._encode_batched_models(models, selected)[0]
            for encoder in self._dataset_encoders
        ]
        selected = np.array([all(row in table for table in tables) for row in range(len(models))])
        if not selected.any():
            return {}
        names, records = self._problem.get_coefficient_names(), {}
        pooled = self._problem.get_estimator().compute_coefficients(models[selected], names)
        for index, row in enumerate(np.flatnonzero(selected).tolist()):
            first_record = tables[0][row]
            estimates = dict(zip(names, pooled.estimate[index], strict=True))
            records[row] = self._template | {
                **{key: first_record[key] for key in ("name", "formula", "k")},
                "estimates": {
                    name: estimates[name] for name in first_record["estimates"] if name in names
                },
                "df": pooled.df[index],
                "tables": [table[row] | {"loglik": np.nan} for table in tables],
            }
        return records
