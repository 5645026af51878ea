"""The time at which predictions of a censored response are scored."""

from collections.abc import Iterable
from numbers import Real

import numpy as np

from akaike.core.sample import SampleSummary
from akaike.criteria.criterion import Criterion
from akaike.models.censoring import get_unsupported_reason, is_censored
from akaike.runtime.errors import InputError


def parse_horizon(horizon: object) -> float | None:
    if horizon is None:
        return None
    if isinstance(horizon, bool) or not (isinstance(horizon, Real) and np.isfinite(float(horizon))):
        raise InputError(f"horizon must be one finite time, not {horizon!r}.")
    return float(horizon)


def check_horizon(
    horizon: float | None, sample: SampleSummary, criteria: Iterable[Criterion]
) -> None:
    """Validate `horizon`. A loss for a censored response requires one within the observed times."""
    loss_criteria = [c for c in criteria if c.is_loss]
    if horizon is None and not (loss_criteria and sample.is_censored):
        return
    cause = get_unsupported_reason(sample.get_rows().endpoints if sample.is_censored else None)
    if horizon is None:
        if is_censored(sample.get_rows()):
            remedy = "Give horizon, a time at which to take the Brier score."
            has_remedy = not cause and loss_criteria[0].is_held_out
            raise InputError(
                f"{sample.response} is censored, so {loss_criteria[0]} has no errors to average. "
                + (remedy if has_remedy else "Rank by a likelihood, such as loo or cv.")
            )
        return
    if cause:
        raise InputError(
            f"The Brier score at a horizon is for a response such as Surv(time, event), and here "
            f"{cause}. Leave horizon out, and rank by a likelihood such as loo or cv."
        )
    rows = sample.get_rows()
    assert rows.endpoints is not None
    lower, upper, _ = rows.endpoints[:, rows.counts > 0]
    if not upper.min() <= horizon <= lower.max():
        raise InputError(
            f"horizon={horizon:g} is outside the data. Give a time from the first event, at "
            f"{upper.min():g}, to the last value of {sample.response}, {lower.max():g}."
        )
