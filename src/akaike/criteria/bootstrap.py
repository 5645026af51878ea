"""Bootstrap resampling and the EIC estimate of optimism."""

import numpy as np

from akaike.core.fit import FittedModel
from akaike.core.sample import NO_INDEPENDENT_UNITS, Sample
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import UnavailableError
from akaike.runtime.parallel import Workers, create_rng


def _draw_counts(rng: np.random.Generator, size: int) -> Floats:
    return np.bincount(rng.integers(size, size=size), minlength=size).astype(np.float64)


def draw_resample(sample: Sample, seed: int, task: int, groups: Ints | None = None) -> Floats:
    """Draw the row counts of one resample of `groups`, or of independent units if it is None."""
    rng = create_rng(seed, task)
    if groups is not None:
        return np.asarray(_draw_counts(rng, int(groups.max()) + 1)[groups] * sample.counts)
    if sample.is_grouped:
        copies = sample.get_unit_counts()
        drawn = rng.multinomial(round(copies.sum()), copies / copies.sum())
        return np.asarray(drawn[sample.get_unit_codes()] * sample.get_within_cluster_counts())
    if sample.n == len(sample) and sample.counts.max() == 1:
        return _draw_counts(rng, sample.n)
    return rng.multinomial(sample.n, sample.counts / sample.n).astype(np.float64)


def draw_optimism(fit: FittedModel, resample_count: int, seed: int, workers: Workers) -> Floats:
    """Return A + C for each resample, non-finite if the refit fails or cannot score every row."""
    sample = fit.sample.get_rows()
    log_densities = fit.compute_pointwise(["log_density"])["log_density"]
    if sample.crossed:
        raise UnavailableError(NO_INDEPENDENT_UNITS)

    def compute_optimism(task: int) -> float:
        counts = draw_resample(sample, seed, task)
        # A group that is drawn twice counts as two groups, not one group with twice the rows.
        refitted = fit.refit_bootstrap(counts) if sample.is_grouped else fit.refit(counts)
        if not refitted.is_usable or "perfect_fit" in refitted.flags.keys() - fit.flags.keys():
            return np.nan
        gain = refitted.compute_pointwise(["log_density"])["log_density"] - log_densities
        return refitted.sample.get_rows().compute_total(gain) - sample.compute_total(gain)

    return np.array(workers.map(compute_optimism, range(resample_count), "Bootstrapping"))


def compute_mean_optimism(draws: Floats) -> tuple[Floats, Ints]:
    """Return the mean of the finite `draws` (NaN if most failed) and the failure counts."""
    succeeded = np.isfinite(draws)
    failure_counts = len(draws) - succeeded.sum(axis=0)
    total = np.where(succeeded, draws, 0.0).sum(axis=0)
    success_counts = np.where(2 * failure_counts > len(draws), np.nan, len(draws) - failure_counts)
    return total / success_counts, failure_counts


def format_resample_failures(failure_count: int, resample_count: int) -> str:
    return (
        f"{failure_count:,} of {resample_count:,} resamples could not be fitted or could not "
        "score every row"
    )
