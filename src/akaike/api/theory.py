"""The public functions `kl`, `pseudo_true` and `optimism`, for a known true distribution."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from akaike.display.formats import to_json_value
from akaike.display.theory import format_optimism, format_pseudo_true, plot_optimism
from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError, check_integer, format_count
from akaike.runtime.parallel import Workers
from akaike.theory.constrained_family import to_constrained_family
from akaike.theory.distribution import to_distribution
from akaike.theory.divergence import compute_divergence
from akaike.theory.expected_loglik import ExpectedLoglik
from akaike.theory.kl_projection import KLProjection, compute_kl_projection
from akaike.theory.simulation import OptimismReplicates, OptimismSimulation


def kl(g: Any, f: Any) -> float:
    """Compute the Kullback–Leibler divergence D(g ‖ f) = E_g[log g − log f], in nats.

    Parameters
    ----------
    g, f : distribution, str or array-like
        The true and the approximating distribution: SciPy distributions, fitted distributions,
        strings such as "normal(mean=1, sd=2)", multivariate normals, probability vectors, or
        Series aligned by label.

    Returns
    -------
    float
        Infinite if `g` has mass outside the support of `f`, or if the tails of `f` are too light.

    Raises
    ------
    InputError
        If the value cannot be computed reliably.

    Examples
    --------
    >>> import akaike as ak
    >>> round(ak.kl("normal(mean=0, sd=1)", "normal(mean=1, sd=1)"), 6)
    0.5
    """
    return compute_divergence(g, f)


def pseudo_true(truth: Any, model: Any, fixed: Mapping[str, float] | None = None) -> PseudoTrue:
    """Find the member of the family `model` that minimises the divergence from `truth`.

    Parameters
    ----------
    truth : distribution or str
        The true distribution: a SciPy distribution, a fitted distribution, or a string as in `kl`.
    model : str or SciPy family
        The approximating family.
    fixed : mapping of str to float, optional
        The values of parameters that are not estimated, as in ``{"sd": 1}``.

    Returns
    -------
    PseudoTrue
        The minimiser's `params`, its divergence `kl`, the matrices `J` and `K`, and the `trace`
        of K J⁻¹.

    Examples
    --------
    >>> import akaike as ak
    >>> result = ak.pseudo_true("exponential(rate=1)", "normal")
    >>> print(f"{result.params['sd']:.3f} {result.trace:.3f}")
    1.000 5.000
    """
    true_distribution = to_distribution(truth, "truth")
    family = to_constrained_family(model, fixed)
    return PseudoTrue(compute_kl_projection(true_distribution, family))


def optimism(
    truth: Any,
    model: Any,
    n: int,
    reps: int = 10_000,
    *,
    fixed: Mapping[str, float] | None = None,
    seed: int = 0,
    n_jobs: int = -1,
    progress: bool | None = None,
) -> Optimism:
    """Estimate the optimism of the in-sample log-likelihood from `reps` samples of size `n`.

    Parameters
    ----------
    truth, model
        As in `pseudo_true`.
    n : int
        The size of each sample.
    reps : int, default 10000
        The number of samples.
    fixed
        As in `pseudo_true`.
    seed, n_jobs, progress
        As in `fit`.

    Returns
    -------
    Optimism
        The `table` of the optimism's components, and the penalties `k`, `trace`, `tic` and `loo`.

    Examples
    --------
    >>> import akaike as ak
    >>> result = ak.optimism("normal(mean=0, sd=1)", "normal", n=50, reps=200)
    >>> print(f"{result.k} {result.trace:.3f}")
    2 2.000
    >>> result.table.index.tolist()
    ['A', 'B', 'C', 'total']
    """
    workers = Workers(n_jobs, progress)
    family = to_constrained_family(model, fixed)
    n, reps = check_integer("n", n, family.k), check_integer("reps", reps, 2)
    seed = check_integer("seed", seed)
    projection = compute_kl_projection(to_distribution(truth, "truth"), family)
    simulation = OptimismSimulation(projection, n, reps, seed, ExpectedLoglik(projection))
    return Optimism(simulation, simulation.run(workers))


class PseudoTrue:
    """The pseudo-true parameters θ*. `J` and `K` are indexed by free parameter name."""

    def __init__(self, projection: KLProjection) -> None:
        self._projection = projection
        self.params = projection.model.get_params(projection.theta)
        absolute_params = projection.model.to_absolute(projection.theta)
        self.distribution = projection.model.family.freeze(absolute_params)
        self.expected_loglik, self.kl = projection.expected_loglik, projection.kl
        self.k = projection.model.k
        self.trace = projection.trace
        self.notes = list(projection.notes)
        free_names = [name for name in self.params if name not in projection.model.fixed]
        self.J = pd.DataFrame(projection.J, index=free_names, columns=free_names)
        self.K = pd.DataFrame(projection.K, index=free_names, columns=free_names)

    def to_dict(self) -> dict[str, Any]:
        """Return the values as strict JSON types, with None for non-finite numbers."""
        attributes = ("params", "expected_loglik", "kl", "k", "trace", "notes")
        values = {name: getattr(self, name) for name in attributes}
        matrices = {"J": self.J.to_dict(), "K": self.K.to_dict()}
        return dict(to_json_value(_get_labels(self._projection) | values | matrices))

    def __repr__(self) -> str:
        return format_pseudo_true(self._projection)


class Optimism:
    """Simulated optimism of the in-sample log-likelihood.

    `table` has the components A, B and C and the `total` A + C, with Monte Carlo standard errors.
    `tic` and `loo` are the mean penalties that those criteria estimate, on the scale of `k` and
    `trace`. `penalties` adds their standard errors and replicate counts.
    """

    def __init__(self, simulation: OptimismSimulation, replicates: OptimismReplicates) -> None:
        self._simulation = simulation
        self.n, self.reps = simulation.n, simulation.reps
        self.k, self.trace = simulation.model.k, simulation.projection.trace
        valid = ~np.isnan(replicates.A + replicates.C)
        self.failed = int((~valid).sum())
        if valid.sum() < 2:
            raise InputError(
                f"{simulation.model.label} could not be fitted to samples of size n={self.n}. "
                "Increase n."
            )
        components = {
            "A": replicates.A,
            "B": replicates.B,
            "C": replicates.C,
            "total": replicates.A + replicates.C,
        }
        valid_components = {name: values[valid] for name, values in components.items()}
        self.table = _summarize_replicates(valid_components)[["mean", "se"]]
        self.penalties = _summarize_replicates({"tic": replicates.tic, "loo": replicates.loo})
        self.tic, self.loo = (float(mean) for mean in self.penalties["mean"])
        self.notes = [*simulation.projection.notes, *self._build_notes(components["total"][valid])]

    def _build_notes(self, total: Floats) -> list[str]:
        notes = []
        finite = total[np.isfinite(total)]
        if self.failed:
            notes.append(
                f"{self.failed:,} of {self.reps:,} replicates failed, for want of a maximum or of "
                "its expected log-likelihood, and are left out."
            )
        if len(finite) < len(total):
            finite_note = f" The others average {finite.mean():.4g}." if len(finite) else ""
            notes.append(
                f"In {format_count(len(total) - len(finite), 'replicate')} the fit's expected "
                f"log-likelihood is -inf, so the optimism is infinite.{finite_note}"
            )
        elif finite.max() > (threshold := _compute_dominance_threshold(len(finite))) * finite.sum():
            notes.append(
                f"One replicate holds over {threshold:.0%} of the total, so the mean may not exist "
                "and its standard error is not to be trusted."
            )
        if not self._simulation.model.family.is_smooth:
            notes.append("The log density has a kink, so there is no TIC.")
        penalty_names = ("TIC", "leave-one-out")
        for name, replicate_count in zip(penalty_names, self.penalties["reps"], strict=True):
            if 0 < replicate_count < len(total):
                replicates = format_count(replicate_count, "replicate")
                notes.append(f"The {name} penalty is the mean of {replicates}.")
        return notes

    @property
    def _description(self) -> str:
        truth, model = _get_labels(self._simulation.projection).values()
        return f"{model} fitted to {format_count(self.n, 'value')} from {truth}"

    def plot(self) -> Figure:
        """Plot one sample's in-sample and expected log-likelihood, with A, B and C marked."""
        curves = self._simulation.compute_curves()
        if curves is None:
            raise InputError("No sample has a finite optimism to plot. Increase n.")
        return plot_optimism(curves, f"One sample: {self._description}")

    def to_dict(self) -> dict[str, Any]:
        """Return the values as strict JSON types, with None for non-finite numbers."""
        attributes = ("n", "reps", "failed", "k", "trace", "tic", "loo", "notes")
        tables = {
            "table": self.table.reset_index(names="part").to_dict("records"),
            "penalties": self.penalties.reset_index(names="criterion").to_dict("records"),
        }
        values = {name: getattr(self, name) for name in attributes}
        return dict(to_json_value(_get_labels(self._simulation.projection) | values | tables))

    @property
    def _display_table(self) -> pd.DataFrame:
        asymptotic = pd.DataFrame({"mean": [self.k, self.trace]}, index=["k", "trace"])
        return pd.concat([self.table, asymptotic, self.penalties[["mean", "se"]]])

    def __repr__(self) -> str:
        title = f"Optimism of {self._description}, over {format_count(self.reps, 'replicate')}"
        return format_optimism(title, self._display_table, self.notes)


def _compute_dominance_threshold(reps: int) -> float:
    """Return the fraction of the total above which a single replicate is dominant.

    With few replicates the largest has a high fraction at random, so the threshold is 50 times the
    mean, clipped to [0.05, 0.5].
    """
    return min(max(50 / reps, 0.05), 0.5)


def _get_labels(projection: KLProjection) -> dict[str, str]:
    return {"truth": projection.truth.label, "model": projection.model.label}


def _summarize_replicates(columns: Mapping[str, Floats]) -> pd.DataFrame:
    rows = []
    for values in columns.values():
        valid = values[~np.isnan(values)]
        with np.errstate(all="ignore"):
            se = valid.std(ddof=1) / np.sqrt(len(valid)) if len(valid) > 1 else np.nan
            rows.append((valid.mean() if len(valid) else np.nan, se, len(valid)))
    return pd.DataFrame(rows, index=list(columns), columns=["mean", "se", "reps"])
