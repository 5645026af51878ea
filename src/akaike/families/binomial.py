"""The binomial family. The response is stored as the proportion of successes."""

import numpy as np
lazy from scipy.special import betainc

from akaike.families.family import Family, InitialisationData
from akaike.families.links import PROBABILITY_LINKS
from akaike.numerics.special import log_poisson_at_mean, safe_log
from akaike.numerics.tracing import ONE, Value, is_traced
from akaike.runtime.arrays import Floats


def log_choose(y: Value, w: Value) -> Value:
    """Return the log binomial coefficient for a proportion `y` of `w` trials."""
    poisson_terms = (
        log_poisson_at_mean(y * w) + log_poisson_at_mean((1 - y) * w) - log_poisson_at_mean(w)
    )
    return poisson_terms - w * (y * safe_log(y) + (1 - y) * safe_log(1 - y))


class Binomial(Family):
    name = "binomial"
    support = "0 or 1, or whole numbers of successes with their trials"
    links: tuple[str, ...] = (*PROBABILITY_LINKS, "log", "identity")
    dual_link = "logit"
    measure = "probability"
    mean_range = (0.0, 1.0)
    weight_option = "trials"
    zero_parts = ("zero", "hurdle")
    quasi_likelihood = uses_firth = True

    def variance(self, mu: Value, *auxiliary: Value) -> Value:
        return mu * (1 - mu)

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        log_p, log_q = self.link.log_probabilities(eta[0])
        is_bernoulli = w is ONE if is_traced(w) else np.all(w == 1)
        log_coefficient = 0.0 if is_bernoulli else log_choose(y, w)
        return log_coefficient + w * (y * log_p + (1 - y) * log_q)

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        successes = np.round(y * w)
        lower_tail = betainc(w - successes, successes + 1, self.link.complement(eta[0]))
        return np.where(successes < w, lower_tail, 1 + 0 * eta[0])

    def array_log_tails(self, y: Floats, w: Value, *eta: Value) -> tuple[Value, Value]:
        successes = np.round(y * w)
        upper_tail = betainc(successes + 1, w - successes, self.link.mean(eta[0]))
        return np.log(self.cdf(y, w, *eta)), np.log(np.where(successes < w, upper_tail, 0 * eta[0]))

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        return rng.binomial(w.astype(np.int64), self.link.mean(eta[0])) / w

    def get_initial_means(self, data: InitialisationData) -> Floats:
        return (data.w * data.y + 0.15) / (data.w + 0.3)
