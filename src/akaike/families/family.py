"""The interface of a regression family: a row's log density given its linear predictors.

Densities are written in NumPy. They can be evaluated on arrays, or traced to compile their
derivatives (see `numerics.tracing`). In each method, `y` is the response, `w` is the row's
precision weight or number of trials, and `eta` are its linear predictors. Callers must suppress
floating-point warnings.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from akaike.families.links import Link
from akaike.numerics.codes import AUXILIARY, MEAN, SCALE
from akaike.numerics.roots import find_least_root
from akaike.numerics.tracing import Value
from akaike.runtime.arrays import Bools, Floats

type Measure = Literal["probability", "density", "mixed", "partial"]
type WeightOption = Literal["weights", "trials", ""]


class FamilyPredictor(NamedTuple):
    """A linear predictor of a family. Without terms in the formula it is one parameter."""

    #: The formula part that contains its terms: "" for the mean, None if it accepts no terms.
    part: str | None
    role: int
    #: The label of its coefficients, or its name in `Fit.params`.
    name: str = ""
    #: Bounds, which apply only if it is a single parameter.
    lower: float = -np.inf
    upper: float = np.inf
    #: Maps the predictor to the value in `Fit.params`, if it is reported there.
    to_natural_scale: Callable[[Value], Value] | None = None


LOCATION = FamilyPredictor("", MEAN)
#: The log of a dispersion that is 0 in a perfect fit.
LOG_SCALE = FamilyPredictor("dispersion", SCALE, "dispersion", to_natural_scale=np.exp)
#: The log of any other dispersion. At these bounds a family equals its limiting case in floating
#: point.
LOG_DISPERSION = FamilyPredictor("dispersion", AUXILIARY, "dispersion", -30.0, 30.0, np.exp)


class InitialisationData(NamedTuple):
    """The rows from which initial values are computed."""

    y: Floats
    w: Floats
    counts: Floats
    offset: Floats | float
    #: Projects values onto the nearest linear predictor of the mean.
    project: Callable[[Floats], Floats]
    #: The transposed design matrix of each formula part that has terms.
    columns: Mapping[str, Floats]

    def weighted_mean(self, values: Floats) -> float:
        return float(self.counts @ values / self.counts.sum())

    def log_mean_square(self, residuals: Floats) -> float:
        return float(np.log(max(self.weighted_mean(self.w * residuals**2), 1e-300)))


class Family:
    name: str
    #: The supported links, with the default first.
    links: tuple[str, ...]
    #: A description of the valid responses, for error messages.
    support: str
    measure: Measure = "density"
    mean_range: tuple[float, float] = (0.0, np.inf)
    predictors: tuple[FamilyPredictor, ...] = (LOCATION,)
    #: The option that supplies `w`, if any.
    weight_option: WeightOption = ""
    #: The supported wrappers among `zero` and `hurdle`.
    zero_parts: tuple[str, ...] = ()
    #: The variance at unit dispersion, as a function of the mean and the other predictors. A family
    #: that defines it is a classical GLM, whose standard errors match R's `summary`.
    variance: Callable[..., Value] | None = None
    #: Whether estimates of the mean remain consistent if the variance is multiplied by a constant.
    quasi_likelihood = False
    #: Whether a separated fit predicts from Firth's estimate instead of a weakly penalised one.
    uses_firth = False
    #: The dispersion is a standard deviation raised to this power.
    scale_power = 2
    #: The links for which the log-likelihood is concave in the coefficients, so that a fit is
    #: reliable. None means all links.
    concave_links: tuple[str, ...] | None = None
    #: The link for which the loss has a dual bound: see `models/kernels/excess.py`.
    dual_link = ""
    #: Whether the errors are normal, so that a transformed response may have a closed-form mean.
    has_normal_errors = False
    #: Whether the log response is the first predictor plus a normal error.
    has_lognormal_errors = False
    #: Whether an endpoint of the support depends on the parameters.
    has_moving_support = False
    #: Whether the response is categorical, and its levels.
    is_categorical = False
    levels: tuple[Hashable, ...] = ()
    #: Whether the levels are ordered.
    is_ordered = False
    #: Whether the mean is a single predictor of a full likelihood, as random effects require.
    supports_random_effects = True
    #: False if thresholds or a baseline replace the intercept.
    has_intercept = True
    #: The names of the families that are its special or limiting cases.
    special_cases: tuple[str, ...] = ()
    #: A description of the dispersion, if it is ambiguous. `{sd}` is replaced by its square root.
    dispersion_description = ""

    def __init_subclass__(cls) -> None:
        """Reset `special_cases`, which subclasses do not inherit."""
        cls.special_cases = vars(cls).get("special_cases", ())

    def __init__(self, link: Link) -> None:
        self.link = link

    @property
    def cache_key(self) -> tuple[object, ...]:
        """A key that is equal for families with the same traced graph."""
        return type(self), self.link.name

    def __hash__(self) -> int:
        return hash(self.cache_key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Family) and self.cache_key == other.cache_key

    @property
    def discrete(self) -> bool:
        return self.measure == "probability"

    @property
    def is_concave(self) -> bool:
        return self.concave_links is None or self.link.name in self.concave_links

    @property
    def has_dispersion(self) -> bool:
        return any(predictor.part == "dispersion" for predictor in self.predictors)

    @property
    def coefficient_scale(self) -> str:
        """The scale of the coefficients. Only those on the same scale can be averaged."""
        return f"{self.link.name} link"

    def describe_levels(self, response: str) -> str:
        """Return a note on how the levels of a categorical `response` are interpreted."""
        return ""

    @property
    def is_least_squares(self) -> bool:
        return False

    def log_density(self, y: Value, w: Value, *eta: Value) -> Value:
        raise TypeError(f"The {self.name} family has no density.")

    def log_likelihood(self, data: Sequence[Value], *eta: Value) -> Value:
        """Return a row's log-likelihood. `data` is y, w and any columns that a wrapper adds."""
        return self.log_density(data[0], data[1], *eta)

    def log_tails(self, y: Value, w: Value, *eta: Value) -> tuple[Value, Value]:
        """Return log P(Y ≤ y) and log P(Y > y) for `y` within the support."""
        probability = self.cdf(y, w, *eta)
        return np.log(probability), np.log1p(-probability)

    def array_log_tails(self, y: Floats, w: Value, *eta: Value) -> tuple[Value, Value]:
        """Return `log_tails` for arrays, using SciPy where it is faster than traceable code."""
        return self.log_tails(y, w, *eta)

    def cdf(self, y: Floats, w: Value, *eta: Value) -> Value:
        """Return P(Y ≤ y) for `y` within the support.

        A family must override this method, `log_tails` or both.
        """
        return np.exp(self.log_tails(y, w, *eta)[0])

    def quantile(self, p: Value, w: Value, *eta: Value) -> Value:
        """Return the smallest y with P(Y ≤ y) ≥ `p`."""
        trials = w if self.weight_option == "trials" else 1.0

        def get_excess(x: Floats, p: Floats, trials: Floats, *row: Floats) -> Floats:
            return np.asarray(self.cdf(np.floor(x) / trials if self.discrete else x, *row) - p)

        low, high = self.mean_range
        start = self.link.mean(eta[0]) * trials
        bounds = low, high * trials
        root = find_least_root(
            get_excess, (p, trials, w, *eta), start, bounds, integer=self.discrete
        )
        return root / trials if self.discrete else root

    def mean(self, w: Value, *eta: Value) -> Value:
        return self.link.mean(eta[0])

    def get_fitted_variance(self, w: Value, *eta: Value) -> Value:
        """Return the variance of a row. Requires `quasi_likelihood`."""
        assert self.variance is not None
        dispersion = np.exp(eta[1]) if self.has_dispersion else 1.0
        return dispersion * self.variance(self.mean(w, *eta)) / w

    def get_overdispersed_cdf(self, y: Floats, inflation: float, *eta: Value) -> Value:
        """Return `cdf` with the variance times `inflation`, unless a dispersion was fitted."""
        return self.cdf(y, 1.0, *eta)

    def mean_components(self, w: Value, *eta: Value) -> list[Value]:
        """Return `mean` as a traceable list: one probability per level if categorical."""
        return [self.mean(w, *eta)]

    def draw_response(self, rng: np.random.Generator, w: Floats, *eta: Value) -> Value:
        return self.quantile(rng.random(len(w)), w, *eta)

    def is_in_support(self, y: Floats, w: Floats) -> Bools:
        """Return a mask of the responses `y` that are in the support."""
        low, high = self.mean_range
        if not self.discrete:
            return np.asarray((y > low) & (y < high))
        count = y * w
        is_integer = np.abs(count - np.round(count)) <= 1e-9 + 1e-15 * count
        return np.asarray(is_integer & (y >= low) & (y <= high))

    @property
    def unseen_levels(self) -> list[int]:
        """The indices of the levels with zero probability, because no fitted row has them."""
        return []

    def adapt_to_response(self, y: Floats, counts: Floats) -> Family:
        """Return the family to fit to the responses `y` with frequencies `counts`."""
        return self

    def with_censoring(self, endpoints: Floats) -> Family:
        """Return the family for a censored response with different `endpoints`."""
        return self

    def with_levels(self, levels: tuple[Hashable, ...]) -> Family:
        return self

    def build_contrasts(self, y: Floats) -> Floats | None:
        """Build the linear combinations of predictors on which each row's density depends.

        The shape is (rows, combinations, predictors), and a row's likelihood increases with each
        combination. Returns None if the density depends on the predictors directly.
        """
        return None

    def ignores_zeros(self, part: str | None) -> bool:
        """Return whether the likelihood of a zero is independent of the parameters of `part`."""
        return False

    def get_predictor_unit(self, *eta: Value) -> float:
        """Return a change in the mean's predictor that alters the distribution substantially."""
        return 1.0 if self.link.is_unbounded else float(np.mean(np.abs(eta[0]))) / 4

    def get_initial_means(self, data: InitialisationData) -> Floats:
        """Return the responses, moved into the interior of `mean_range`."""
        return data.y + 0.5 * self.discrete

    def get_initial_auxiliary(self, data: InitialisationData, mean: Floats) -> list[list[float]]:
        """Return initial values of the other predictors given `mean`, most plausible first."""
        return [[]]

    def get_initial_predictors(self, data: InitialisationData) -> list[list[Value]]:
        """Return sets of initial predictors. A fit that may have local maxima tries them all."""
        link, initial_means = self.link, self.get_initial_means(data)
        projected = data.project(link.apply(initial_means))
        # With several maxima, a search and a single fit agree only if their initial values agree.
        if link.name == "log" and self.is_concave:
            total = max(data.weighted_mean(data.y), 1e-3 * data.weighted_mean(initial_means))
            projected = projected + np.log(total / data.weighted_mean(np.exp(projected)))
        intercept = link.apply(np.array(data.weighted_mean(initial_means)))
        null_predictor = data.project(
            intercept + data.offset - np.mean(data.offset) + np.zeros(len(initial_means))
        )
        approximate_mean = link.mean(projected if self.is_concave else null_predictor)
        first, *others = (
            [projected, *auxiliary]
            for auxiliary in self.get_initial_auxiliary(data, approximate_mean)
        )
        return [
            first,
            [null_predictor, *self.get_initial_auxiliary(data, link.mean(null_predictor))[0]],
            *others,
        ]
