"""Term importance: each term's share of the weight, and its expectation under the null."""

import sys
from typing import Any

import numpy as np
import pandas as pd

from akaike.runtime.arrays import Floats, Ints
from akaike.selection.ranking_result import RankingResult


def compute_importance(ranking: RankingResult) -> pd.DataFrame:
    ensemble = ranking.ensemble
    labels = pd.Index(ensemble.labels, name="term")

    def sum_batch(models: Ints, weights: Floats) -> Floats:
        return np.append(weights @ ensemble.get_term_mask(models), weights.sum())

    replicate_sums = np.array(ensemble.compute_sums(sum_batch, len(labels)))
    # The null importance assumes criterion weights, over models that were not selected by them.
    uses_criterion_weights = ensemble.weighting is None
    counts: Any = (
        ensemble.count_models_by_term()
        if uses_criterion_weights
        else ensemble.get_term_mask(ranking.scored.models).sum(0)
    )
    # Without an explicit dtype, pandas converts to float, which these counts can overflow.
    exceeds_float = (ranking.n_models or 0) > sys.float_info.max
    weight_shares = replicate_sums[:, :-1].sum(axis=0) / replicate_sums[:, -1].sum()
    table = pd.DataFrame(
        {
            "weight": np.minimum(weight_shares, 1.0),
            "models": pd.Series(counts, labels, object if exceeds_float else None),
            "noise": ensemble.compute_null_importance() if uses_criterion_weights else np.nan,
        },
        index=labels,
    )
    if len(replicate_sums) > 1:
        replicate_shares = replicate_sums[:, :-1] / replicate_sums[:, -1:]
        table["mc_se"] = np.std(replicate_shares, axis=0, ddof=1) / np.sqrt(len(replicate_sums))
    if ensemble.has_unknown_weights:
        table[table.columns.intersection(["weight", "mc_se"])] = np.nan
    return table.sort_values("weight", ascending=False, kind="stable")
