"""Warn of one effect per small group: the Neyman-Scott incidental parameter problem."""

from collections.abc import Iterator, Sequence

from akaike.core.frame import ModelFrame
from akaike.formula.formula import Formula
from akaike.models.model import Model

_MIN_LEVEL_COUNT, _MIN_OBSERVATIONS_PER_LEVEL = 20, 10


def iter_incidental_parameter_notes(
    specs: Sequence[tuple[Model, Formula]], frame: ModelFrame
) -> Iterator[str]:
    evaluator = frame.build_evaluator()
    nodes = (node for _, formula in specs for term in formula.get_part("").terms for node in term)
    for node in dict.fromkeys(filter(evaluator.is_categorical, nodes)):
        # Check the full column's cached levels first, which usually avoids a pass over the rows.
        source = node.children[0] if node.kind == "call" else node
        if (
            source.kind == "name"
            and len(frame.table.get_labels(str(source.value)).levels) < _MIN_LEVEL_COUNT
        ):
            continue
        if (level_count := len(evaluator.evaluate_factor(node).levels)) < _MIN_LEVEL_COUNT:
            continue
        if frame.counts.sum() >= _MIN_OBSERVATIONS_PER_LEVEL * level_count:
            continue
        for model, formula in specs:
            if not any(node in term for term in formula.get_part("").terms):
                continue
            response, column = model.build_response(formula, frame), next(iter(node.iter_columns()))
            if not (response.family.is_categorical or response.family.weight_option == "trials"):
                continue
            mean_group_size = frame.counts @ response.precision / level_count
            if mean_group_size >= _MIN_OBSERVATIONS_PER_LEVEL:
                continue
            group = column if column.isidentifier() else f"`{column}`"
            yield (
                f"{node.text} has {level_count:,} levels with {mean_group_size:.2g} observations "
                "each on average, so in a model with it the other estimates are biased away from "
                f"0: with pairs, an odds ratio is squared. Use a random term, (1 | {group}), or "
                "for a binary y conditional logistic regression: Surv(t, y) ~ x + "
                f"strata({group}) with a constant t, which is exact if each set has one case."
            )
            break
