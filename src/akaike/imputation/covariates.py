"""Posterior draws of the regression of one predictor on the others, in several chains at once.

Arrays have the chains along their first axis, and the rows along their last. `features` is
chains × columns × rows, and its column 0 is the intercept.
"""

from collections.abc import Sequence

import numpy as np

from akaike.imputation.sampling import draw_category, sum_by_group
from akaike.runtime.arrays import Floats, Ints

# A standardised column's log odds ratio has a prior sd of 2.5, which bounds it under separation.
_LOGIT_PRECISION = 0.16
_MAX_NEWTON_STEPS, _MAX_STEP, _STEP_TOLERANCE = 30, 4.0, 0.3
# The quantiles of the residuals that separate the initial components of a mixture.
_COMPONENT_QUANTILES = (0.05, 0.3, 0.7, 0.95)
_INITIAL_MIXTURE_STEPS = 4


def compute_gram(features: Floats, weights: Floats) -> Floats:
    return np.asarray((features * weights[..., None, :]) @ features.mT)


def compute_ridge(column_count: int, row_count: float) -> float:
    """Return a ridge penalty that is negligible unless `column_count` nears `row_count`."""
    return min(column_count**3 / max(row_count, 1) ** 2, column_count) + 1e-9 * row_count


def _compute_linear_predictor(coef: Floats, features: Floats) -> Floats:
    return np.asarray((coef[:, None] @ features)[:, 0])


def _solve_batched(matrix: Floats, vector: Floats) -> Floats:
    return np.asarray(np.linalg.solve(matrix, vector[..., None])[..., 0])


class RandomIntercepts:
    """A random intercept for each of `groupings`, by Gibbs sampling."""

    def __init__(self, groupings: Sequence[Ints], chain_count: int) -> None:
        self._groupings = groupings
        self._effects = [np.zeros((chain_count, codes.max() + 1)) for codes in groupings]
        self._variances = np.ones((len(groupings), chain_count, 1))

    def __bool__(self) -> bool:
        return bool(self._groupings)

    def get_offset(self) -> Floats | float:
        pairs = zip(self._effects, self._groupings, strict=True)
        return sum((effects[:, codes] for effects, codes in pairs), 0.0)

    def update(self, scores: Floats, curvatures: Floats, rng: np.random.Generator) -> None:
        """Draw the effects and their variances.

        `scores` and `curvatures` are the per-row derivatives at the current effects.
        """
        for i, (previous, codes) in enumerate(zip(self._effects, self._groupings, strict=True)):
            score, curvature = (
                sum_by_group(values, codes, previous.shape[1]) for values in (scores, curvatures)
            )
            precision = curvature + 1 / self._variances[i]
            effects = (score + curvature * previous) / precision
            effects += rng.normal(size=effects.shape) / precision**0.5
            scores = scores - curvatures * (effects - previous)[:, codes]
            has_data = curvature > 0
            squares = 0.1 + np.sum(effects**2 * has_data, axis=1)
            self._effects[i] = effects
            self._variances[i, :, 0] = squares / rng.chisquare(has_data.sum(axis=1) + 1)


class LinearModel:
    """A Bayesian linear regression of feature `target` on the features `predictors`."""

    def __init__(self, target: int, predictors: Ints, intercepts: RandomIntercepts) -> None:
        self._target, self._predictors, self._intercepts = target, predictors, intercepts

    def draw(
        self, features: Floats, weights: Floats, gram: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Draw the mean of every row and the residual sd. `gram` is weighted by `weights`."""
        predictors, offset = self._predictors, self._intercepts.get_offset()
        response, row_counts = features[:, self._target] - offset, gram[:, 0, 0]
        products = gram[:, self._target]
        if self._intercepts:
            products = (features @ (weights * response)[..., None])[..., 0]
        ridge = compute_ridge(len(predictors), row_counts.mean()) * np.where(predictors, 1, 1e-6)
        precision = gram[:, predictors[:, None], predictors] + np.diag(ridge)
        root = np.linalg.inv(np.linalg.cholesky(precision))
        whitened = _compute_linear_predictor(products[:, predictors], root.mT)
        coef = np.zeros((len(features), 2, features.shape[1]))
        coef[..., predictors] = np.stack([whitened, rng.normal(size=whitened.shape)], 1) @ root
        fitted, error = (coef @ features).swapaxes(0, 1)
        df = np.maximum(row_counts - len(predictors) + np.sum(root**2 @ ridge, axis=1), 2)
        squares = np.vecdot((response - fitted) ** 2, weights)
        sd = np.sqrt(squares / rng.chisquare(df) + 1e-14)[:, None]
        mean = fitted + sd * error
        if self._intercepts:
            self._intercepts.update((response - mean) * weights / sd**2, weights / sd**2, rng)
        return mean + self._intercepts.get_offset(), sd


class NormalMixture:
    """The distribution of standardised residuals that are not normal, by Gibbs sampling.

    Its parameters are components × chains × 1.
    """

    def __init__(self) -> None:
        self._parameters: tuple[Floats, Floats, Floats] | None = None

    def _draw_components(self, residuals: Floats, rng: np.random.Generator) -> Ints:
        assert self._parameters is not None
        log_weights, means, sds = self._parameters
        return draw_category(log_weights - np.log(sds) - ((residuals - means) / sds) ** 2 / 2, rng)

    def _draw_parameters(
        self, residuals: Floats, weights: Floats, components: Ints, rng: np.random.Generator
    ) -> None:
        """Draw the mixture parameters under conjugate priors, each equivalent to about one row."""
        counts, sums, squares = (
            sum_by_group(weights * power, components, len(_COMPONENT_QUANTILES) + 1).T[..., None]
            for power in (np.ones(residuals.shape), residuals, residuals**2)
        )
        precisions = counts + 0.1
        deviance = np.maximum(squares - sums**2 / precisions, 0) + 0.3
        sds = np.sqrt(deviance / rng.chisquare(counts + 3))
        means = sums / precisions + sds * rng.normal(size=sds.shape) / precisions**0.5
        self._parameters = np.log(rng.gamma(counts + 0.5)), means, sds

    def update(self, residuals: Floats, weights: Floats, rng: np.random.Generator) -> None:
        step_count = 1
        if self._parameters is None:
            edges = np.quantile(residuals[0][np.atleast_2d(weights)[0] > 0], _COMPONENT_QUANTILES)
            self._draw_parameters(residuals, weights, np.searchsorted(edges, residuals), rng)
            step_count = _INITIAL_MIXTURE_STEPS
        for _ in range(step_count):
            self._draw_parameters(residuals, weights, self._draw_components(residuals, rng), rng)

    def _get_component_parameters(self, components: Ints) -> tuple[Floats, Floats]:
        assert self._parameters is not None
        _, means, sds = self._parameters
        chains = np.arange(len(components))[:, None]
        return means[components, chains, 0], sds[components, chains, 0]

    def draw_conditional_parameters(
        self, residuals: Floats, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Draw a component given each of `residuals`, and return its mean and sd."""
        return self._get_component_parameters(self._draw_components(residuals, rng))

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw `size` residuals for each chain."""
        assert self._parameters is not None
        components = draw_category(self._parameters[0].repeat(size, 2), rng)
        return rng.normal(*self._get_component_parameters(components))


class LogisticModel:
    """A Bayesian logistic regression, with a normal approximation to its posterior."""

    def __init__(self, intercepts: RandomIntercepts) -> None:
        self._intercepts = intercepts
        self._mode: Floats | None = None

    def draw_log_odds(
        self, features: Floats, response: Floats, weights: Floats, rng: np.random.Generator
    ) -> Floats:
        """Draw the log odds of every row. `features` contains only the predictors."""
        offset = self._intercepts.get_offset()

        def compute_derivatives(coef: Floats) -> tuple[Floats, Floats]:
            probability = 1 / (1 + np.exp(_compute_linear_predictor(-coef, features) - offset))
            return weights * (response - probability), weights * probability * (1 - probability)

        prior = np.where(np.arange(features.shape[1]), _LOGIT_PRECISION, 0.01)
        mode = np.zeros(features.shape[:2]) if self._mode is None else self._mode
        for _ in range(_MAX_NEWTON_STEPS):
            scores, curvatures = compute_derivatives(mode)
            precision = compute_gram(features, curvatures) + np.diag(prior)
            step = _solve_batched(precision, (features @ scores[..., None])[..., 0] - prior * mode)
            eta_steps = _compute_linear_predictor(step, features) * (weights > 0)
            step_size = np.abs(eta_steps).max(axis=1, keepdims=True)
            mode = mode + step / np.maximum(step_size / _MAX_STEP, 1)
            if step_size.max() < _STEP_TOLERANCE:
                break
        root = np.asarray(np.linalg.cholesky(precision), dtype=np.float64)
        self._mode, coef = mode, mode + _solve_batched(root.mT, rng.normal(size=mode.shape))
        if self._intercepts:
            self._intercepts.update(*compute_derivatives(coef), rng)
        return _compute_linear_predictor(coef, features) + self._intercepts.get_offset()
