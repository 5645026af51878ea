"""Divergence between probability vectors, and between multivariate normal distributions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from akaike.runtime.arrays import Floats
from akaike.runtime.errors import InputError
from akaike.theory.closed_forms import compute_generalised_kl, compute_log_excess

# Allows for probabilities stored in single precision.
_SUM_TOLERANCE = 1e-6


def is_vector(value: object) -> bool:
    return isinstance(value, list | tuple | Mapping) or hasattr(value, "__array__")


def compute_vector_kl(g: Any, f: Any) -> float:
    g, f = (pd.Series(vector) if isinstance(vector, Mapping) else vector for vector in (g, f))
    p, q = _validate_probabilities(g, "g"), _validate_probabilities(f, "f")
    if isinstance(g, pd.Series) and isinstance(f, pd.Series):
        if not (g.index.is_unique and f.index.is_unique):
            raise InputError("A label is repeated, so g and f cannot be matched. Give each once.")
        indices = f.index.get_indexer(g.index)
        only_in_f = np.delete(q, indices[indices >= 0]).sum()
        p, q = np.append(p, 0.0), np.append(np.append(q, 0.0)[indices], only_in_f)
    if p.shape != q.shape:
        raise InputError(
            f"g has shape {p.shape} and f has shape {q.shape}. Give one probability for each "
            "outcome in both, or Series to match them by label."
        )
    with np.errstate(all="ignore"):
        return float(compute_generalised_kl(p, q).sum())


def _validate_probabilities(value: Any, parameter: str) -> Floats:
    try:
        p = np.asarray(value, dtype=float)
    except TypeError, ValueError:
        raise InputError(
            f"{parameter} must hold numbers: the probability of each outcome."
        ) from None
    if (invalid := ~((p >= 0) & (p < np.inf))).any():
        index = int(invalid.argmax())
        location = (
            f"label {value.index[index]!r}" if isinstance(value, pd.Series) else f"position {index}"
        )
        raise InputError(
            f"{parameter} has {p.flat[index]:g} at {location}. Probabilities must be from 0 to 1."
        )
    if abs(p.sum() - 1) > _SUM_TOLERANCE:
        raise InputError(
            f"{parameter} sums to {p.sum():.9g}, but probabilities sum to 1. Divide it by its sum."
        )
    return np.asarray(p / p.sum())


def is_multivariate_normal(value: object) -> bool:
    return type(value).__name__ == "multivariate_normal_frozen"


def compute_multivariate_normal_kl(g: Any, f: Any) -> float:
    if g.dim != f.dim:
        raise InputError(f"g has {g.dim} dimensions and f has {f.dim}. They must be equal.")
    # Standardise first, so that the scale of a variable is not mistaken for singularity.
    scale = np.sqrt(np.where(np.diag(f.cov) > 0, np.diag(f.cov), 1.0))
    g_covariance, f_covariance = (
        np.asarray(normal.cov) / np.outer(scale, scale) for normal in (g, f)
    )
    shift = (g.mean - f.mean) / scale
    variances, eigenvectors = np.linalg.eigh(f_covariance)
    in_range = variances > 1e-14 * g.dim
    null_space = eigenvectors[:, ~in_range].T
    if np.abs(null_space @ shift).sum() > 1e-9 or np.abs(null_space @ g_covariance).sum() > 1e-9:
        return np.inf
    if _compute_rank(g.cov) < in_range.sum():
        return np.inf
    whitening = (eigenvectors[:, in_range] / np.sqrt(variances[in_range])).T
    eigenvalues = np.linalg.eigvalsh(whitening @ (g_covariance - f_covariance) @ whitening.T)
    with np.errstate(all="ignore"):
        if (eigenvalues > -0.5).all():
            covariance_term = compute_log_excess(eigenvalues, np.log1p(eigenvalues)).sum()
        else:
            _, log_determinant = np.linalg.slogdet(whitening @ g_covariance @ whitening.T)
            covariance_term = eigenvalues.sum() - log_determinant
    return float(covariance_term + np.sum((whitening @ shift) ** 2)) / 2


def _compute_rank(covariance: Floats) -> int:
    scale = np.sqrt(np.where(np.diag(covariance) > 0, np.diag(covariance), 1.0))
    return int((np.linalg.eigvalsh(covariance / np.outer(scale, scale)) > 1e-14 * len(scale)).sum())
