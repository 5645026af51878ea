"""The registry of families. It has no imports, so that command-line help can load it."""

#: The module and class of each family, in the order in which they are suggested for a response that
#: another family does not support.
FAMILY_CLASS_PATHS = {
    "binomial": "binomial:Binomial",
    "poisson": "poisson:Poisson",
    "beta": "beta:Beta",
    "gamma": "gamma:Gamma",
    "tweedie": "tweedie:Tweedie",
    "gaussian": "gaussian:Gaussian",
    "negbin": "negbin:Negbin",
    "negbin1": "negbin1:Negbin1",
    "betabinomial": "betabinomial:BetaBinomial",
    "inverse_gaussian": "inverse_gaussian:InverseGaussian",
    "lognormal": "lognormal:Lognormal",
    "loglogistic": "loglogistic:Loglogistic",
    "weibull": "weibull:Weibull",
    "exponential": "exponential:Exponential",
    "t": "student:StudentT",
    "gumbel": "gumbel:Gumbel",
    "gev": "gev:Gev",
    "ordinal": "ordinal:Ordinal",
    "multinomial": "multinomial:Multinomial",
    "cox": "cox:Cox",
}
