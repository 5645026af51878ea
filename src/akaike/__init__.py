"""Which model will do best on new data, and how sure can you be?"""

# Names load on first use, so that `akaike --help` does not wait for pandas and Numba.
lazy import akaike.sklearn as sklearn  # noqa: F401
lazy from akaike.adapters.estimator import Estimator
lazy from akaike.adapters.likelihood import Likelihood
lazy from akaike.api.entry_points import compare, distributions, fit, select
lazy from akaike.api.ranking import Ranking
lazy from akaike.api.results import DistributionFit, Fit
lazy from akaike.api.saved import load
lazy from akaike.api.theory import kl, optimism, pseudo_true
lazy from akaike.criteria.folds import Folds
lazy from akaike.data.files.read import read
lazy from akaike.models.model import Model
lazy from akaike.runtime.errors import InputError

__version__ = "0.3.0"
__all__ = [
    "DistributionFit",
    "Estimator",
    "Fit",
    "Folds",
    "InputError",
    "Likelihood",
    "Model",
    "Ranking",
    "compare",
    "distributions",
    "fit",
    "kl",
    "load",
    "optimism",
    "pseudo_true",
    "read",
    "select",
]
