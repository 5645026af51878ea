"""The built-in families, by name."""

from akaike.univariate.families.counts import (
    UnivariateGeometric,
    UnivariateNegativeBinomial,
    UnivariatePoisson,
    UnivariateZeroInflated,
)
from akaike.univariate.families.location_scale import (
    UnivariateCauchy,
    UnivariateGumbel,
    UnivariateLaplace,
    UnivariateLogistic,
    UnivariateLogLocationScale,
    UnivariateLognormal,
    UnivariateNormal,
)
from akaike.univariate.families.positive import (
    UnivariateBeta,
    UnivariateExponential,
    UnivariateGamma,
    UnivariateInverseGaussian,
)
from akaike.univariate.families.tail_shape import (
    GeneralizedPareto,
    UnivariateGev,
    UnivariateStudentT,
)
from akaike.univariate.family import UnivariateFamily

FAMILIES: dict[str, UnivariateFamily] = {
    family.name: family
    for family in (
        UnivariateNormal(),
        UnivariateLognormal(),
        UnivariateExponential(),
        UnivariateGamma(),
        UnivariateLogLocationScale("weibull", "weibull_min", UnivariateGumbel(-1)),
        UnivariateLogistic(),
        UnivariateLogLocationScale("loglogistic", "fisk", UnivariateLogistic()),
        UnivariateGumbel(),
        UnivariateGev(),
        UnivariateStudentT(),
        UnivariateCauchy(),
        UnivariateLaplace(),
        UnivariateInverseGaussian(),
        UnivariateBeta(),
        GeneralizedPareto(),
        UnivariatePoisson(),
        UnivariateGeometric(),
        UnivariateNegativeBinomial(),
        UnivariateZeroInflated(UnivariatePoisson()),
        UnivariateZeroInflated(UnivariateNegativeBinomial()),
    )
}

#: SciPy's names for the same families. Its `geom` is a different family: it starts at 1.
SCIPY_NAMES = {
    "norm": "normal",
    "lognorm": "lognormal",
    "expon": "exponential",
    "gamma": "gamma",
    "weibull_min": "weibull",
    "logistic": "logistic",
    "fisk": "loglogistic",
    "gumbel_r": "gumbel",
    "genextreme": "gev",
    "t": "t",
    "cauchy": "cauchy",
    "laplace": "laplace",
    "invgauss": "inverse_gaussian",
    "beta": "beta",
    "genpareto": "generalized_pareto",
    "poisson": "poisson",
    "nbinom": "negbin",
}
