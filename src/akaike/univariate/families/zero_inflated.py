"""Zero-inflated count distributions with the SciPy interface, which SciPy lacks."""

import functools
from typing import Any

import numpy as np
from scipy import stats

_Discrete: Any = stats.rv_discrete


class _ScipyZeroInflated(_Discrete):  # type: ignore[misc]
    """A distribution whose shapes are those of `base`, then the excess-zero probability."""

    base: Any

    def _argcheck(self, *shapes: Any) -> Any:
        return self.base._argcheck(*shapes[:-1]) & (shapes[-1] >= 0) & (shapes[-1] < 1)

    def _logpmf(self, x: Any, *shapes: Any) -> Any:
        base_log_pmf = np.log1p(-shapes[-1]) + self.base.logpmf(x, *shapes[:-1])
        with np.errstate(divide="ignore"):
            return np.where(x == 0, np.logaddexp(np.log(shapes[-1]), base_log_pmf), base_log_pmf)

    def _pmf(self, x: Any, *shapes: Any) -> Any:
        return np.exp(self._logpmf(x, *shapes))

    def _cdf(self, x: Any, *shapes: Any) -> Any:
        return shapes[-1] + (1 - shapes[-1]) * self.base.cdf(x, *shapes[:-1])

    def _sf(self, x: Any, *shapes: Any) -> Any:
        return (1 - shapes[-1]) * self.base.sf(x, *shapes[:-1])

    def _ppf(self, p: Any, *shapes: Any) -> Any:
        base_probability = np.maximum(p - shapes[-1], 0) / (1 - shapes[-1])
        return np.maximum(self.base.ppf(base_probability, *shapes[:-1]), 0)

    def _rvs(self, *shapes: Any, size: Any = None, random_state: Any = None) -> Any:
        counts = self.base.rvs(*shapes[:-1], size=size, random_state=random_state)
        return counts * (random_state.uniform(size=size) >= shapes[-1])

    def _munp(self, order: int, *shapes: Any) -> Any:
        return (1 - shapes[-1]) * self.base.moment(order, *shapes[:-1])


class _ScipyZeroInflatedPoisson(_ScipyZeroInflated):
    base = stats.poisson


class _ScipyZeroInflatedNbinom(_ScipyZeroInflated):
    base = stats.nbinom


@functools.cache
def get_zero_inflated_family(base: str) -> Any:
    cls = {"poisson": _ScipyZeroInflatedPoisson, "nbinom": _ScipyZeroInflatedNbinom}[base]
    return cls(name=f"zero_inflated_{base}", shapes=f"{cls.base.shapes}, zero")
