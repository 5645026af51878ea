"""Simulate how often each criterion selects each model, given a true model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd

from akaike.core.fit import FittedModel
from akaike.criteria.criterion import Criterion
from akaike.runtime.arrays import Ints
from akaike.runtime.errors import InputError, add_notes
from akaike.runtime.parallel import create_rng
from akaike.selection.candidate_set import CandidateSet
from akaike.selection.candidates import has_comparable_likelihoods
from akaike.selection.ranking_result import RankingResult

#: The label of the row that counts the replicates in which a criterion ranked no model.
NO_WINNER = "(no winner)"
ModelKey = tuple[int, ...] | None


def _simulate_winners(
    candidate_set: CandidateSet,
    true_fit: FittedModel,
    model: Ints,
    criteria: Sequence[Criterion],
    seed: int,
    replicate: int,
) -> list[ModelKey]:
    try:
        response = true_fit.draw_response(create_rng(seed, replicate))
        simulated_set = candidate_set.with_response(response)
    except InputError:
        return [None] * len(criteria)
    return [
        None if winner is None else tuple(winner.tolist())
        for winner in simulated_set.find_best_models(criteria, model)
    ]


def simulate_selection(
    ranking: RankingResult, row: int, reps: int, criteria: Sequence[Criterion], seed: int
) -> pd.DataFrame:
    if not has_comparable_likelihoods(ranking.ensemble.get_representative_fits()):
        add_notes(
            ranking.notes,
            "Only a loss can rank these models together, so simulate shows no likelihood.",
        )
        criteria = [c for c in criteria if c.is_loss] or [ranking.criterion]
    scoring = replace(ranking.scoring, criterion=criteria[0], also=tuple(criteria[1:]))
    candidate_set = ranking.candidate_set.expand_frequencies().with_options(scoring)
    true_fit = candidate_set.get_fit(model := ranking.scored.models[row])
    if not true_fit.is_usable:
        raise InputError(
            f"truth refers to {true_fit.name}, which has no fit to generate data from."
        )
    outcomes = scoring.workers.map(
        partial(_simulate_winners, candidate_set, true_fit, model, criteria, seed),
        range(reps),
        "Simulating",
    )

    @cache
    def get_model_name(model: ModelKey) -> str:
        if model is None:
            return NO_WINNER
        return candidate_set.get_model_names(np.array([model], np.intp))[0]

    wins = [Counter(map(get_model_name, column)) for column in zip(*outcomes, strict=True)]
    names = list(
        dict.fromkeys([*ranking.model_names, *(name for counter in wins for name in counter)])
    )
    proportions = {
        criterion.name: [counter[name] / reps for name in names]
        for criterion, counter in zip(criteria, wins, strict=True)
    }
    return pd.DataFrame(proportions, index=pd.Index(names, name="model"))
