"""Reference distributions for each family, built on SciPy and independent of the package.

Responses with trials are counts, not proportions.
"""

import numpy as np
from scipy import special, stats

INVERSE_LINKS = {
    "identity": np.positive,
    "log": np.exp,
    "inverse": np.reciprocal,
    "sqrt": np.square,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: 1 - np.exp(-np.exp(eta)),
}


class SciPyReference:
    """A SciPy distribution, left unfrozen because freezing is far slower than evaluation."""

    def __init__(self, distribution, *shapes, **options):
        self.scipy_distribution, self.shapes, self.options = distribution, shapes, options
        self.discrete = hasattr(distribution, "logpmf")

    def density(self, y):
        return (self.scipy_distribution.pmf if self.discrete else self.scipy_distribution.pdf)(
            y, *self.shapes, **self.options
        )

    def cdf(self, y):
        return self.scipy_distribution.cdf(y, *self.shapes, **self.options)

    def mean(self):
        return self.scipy_distribution.mean(*self.shapes, **self.options)


class BetaBinomialReference(SciPyReference):
    def cdf(self, y):
        return sum(self.density(j) * (j <= y) for j in range(int(np.max(self.shapes[0])) + 1))


class TweedieReference:
    def __init__(self, mu, phi, power):
        poisson_mean, j = mu ** (2 - power) / (phi * (2 - power)), np.arange(1, 80)[:, None]
        self.mu = mu
        self.zero_probability = np.exp(-poisson_mean)
        self.weights = stats.poisson.pmf(j, poisson_mean)
        scale = phi * (power - 1) * mu ** (power - 1)
        self.gamma_components = SciPyReference(
            stats.gamma, j * (2 - power) / (power - 1), scale=scale
        )

    def density(self, y):
        positive_density = np.sum(
            self.weights * self.gamma_components.density(y + (y == 0)), axis=0
        )
        return np.where(y > 0, positive_density, self.zero_probability)

    def cdf(self, y):
        return self.zero_probability + np.sum(self.weights * self.gamma_components.cdf(y), axis=0)

    def mean(self):
        return self.mu


class CategoricalReference:
    def __init__(self, probabilities):
        self.level_probabilities = np.array(probabilities)

    def density(self, y):
        return sum(probability * (y == j) for j, probability in enumerate(self.level_probabilities))

    def cdf(self, y):
        return sum(probability * (y >= j) for j, probability in enumerate(self.level_probabilities))

    def mean(self):
        return self.level_probabilities.T


class ZeroModifiedReference:
    """A mixture of 0, with probability `zero_probability`, and the distribution `base`.

    If `hurdle` is true, `base` is truncated to exclude 0.
    """

    def __init__(self, base, zero_probability, hurdle):
        truncated_mass = base.density(0) if hurdle and base.discrete else 0.0
        self.base, self.base_weight = base, (1 - zero_probability) / (1 - truncated_mass)
        self.extra = 1 - self.base_weight

    def density(self, y):
        base_density = np.where((y > 0) | self.base.discrete, self.base.density(y), 0.0)
        return self.extra * (y == 0) + self.base_weight * base_density

    def cdf(self, y):
        return self.extra + self.base_weight * self.base.cdf(y)

    def mean(self):
        return self.base_weight * self.base.mean()


def _build_ordinal_distribution(link, eta, *thresholds):
    cumulative = [
        0 * eta,
        *(INVERSE_LINKS[link](threshold - eta) for threshold in thresholds),
        1 + 0 * eta,
    ]
    return CategoricalReference(np.diff(cumulative, axis=0))


#: Factories by family. The arguments are the weight or trial count, the inverse link of the first
#: linear predictor, and the exponentials of the other predictors.
_DISTRIBUTION_FACTORIES = {
    "gaussian": lambda w, m, d: SciPyReference(stats.norm, m, np.sqrt(d / w)),
    "binomial": lambda w, m: SciPyReference(stats.binom, w, m),
    "poisson": lambda w, m: SciPyReference(stats.poisson, m),
    "negbin": lambda w, m, d: SciPyReference(stats.nbinom, d, d / (d + m)),
    "negbin1": lambda w, m, d: SciPyReference(stats.nbinom, m / d, 1 / (1 + d)),
    "betabinomial": lambda w, m, d: BetaBinomialReference(stats.betabinom, w, m * d, (1 - m) * d),
    "beta": lambda w, m, d: SciPyReference(stats.beta, m * d * w, (1 - m) * d * w),
    "gamma": lambda w, m, d: SciPyReference(stats.gamma, w / d, scale=m * d / w),
    "inverse_gaussian": lambda w, m, d: SciPyReference(stats.invgauss, m * d / w, scale=w / d),
    "tweedie": lambda w, m, d, odds: TweedieReference(m, d / w, 1 + odds / (1 + odds)),
    "lognormal": lambda w, m, d: SciPyReference(stats.lognorm, d / w**0.5, scale=m),
    "loglogistic": lambda w, m, d: SciPyReference(stats.fisk, w**0.5 / d, scale=m),
    "weibull": lambda w, m, d: SciPyReference(stats.weibull_min, w**0.5 / d, scale=m),
    "exponential": lambda w, m: SciPyReference(stats.expon, scale=m),
    "t": lambda w, m, d, df: SciPyReference(stats.t, df, m, d / w**0.5),
    "gumbel": lambda w, m, d: SciPyReference(stats.gumbel_r, m, d / w**0.5),
    "gev": lambda w, m, d, xi: SciPyReference(stats.genextreme, -np.log(xi), m, d / w**0.5),
}


def build_reference_distribution(family, link, part, w, *etas):
    if part in ("zero", "hurdle"):
        base = build_reference_distribution(family, link, "", w, *etas[:-1])
        return ZeroModifiedReference(base, special.expit(etas[-1]), part == "hurdle")
    if family == "ordinal":
        return _build_ordinal_distribution(link, *etas)
    if family == "multinomial":
        return CategoricalReference(special.softmax([0 * etas[0], *etas], axis=0))
    return _DISTRIBUTION_FACTORIES[family](w, INVERSE_LINKS[link](etas[0]), *map(np.exp, etas[1:]))


def compute_efron_loglik(start, stop, event, strata, eta):
    """Compute Cox's partial log-likelihood by a loop over the event times."""
    total = 0.0
    for time, stratum in set(zip(stop[event], strata[event], strict=True)):
        at_risk = (start < time) & (time <= stop) & (strata == stratum)
        tied_events = at_risk & event & (stop == time)
        tie_corrections = (
            np.arange(tied_events.sum()) / tied_events.sum() * np.exp(eta[tied_events]).sum()
        )
        total += eta[tied_events].sum() - np.log(np.exp(eta[at_risk]).sum() - tie_corrections).sum()
    return total
