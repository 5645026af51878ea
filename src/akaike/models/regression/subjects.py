"""Cluster-robust errors, and the column that identifies the subjects."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from akaike.core.covariance import compute_sandwich_root
from akaike.core.frame import ModelFrame
from akaike.core.response import Response
from akaike.core.sample import Sample, Subjects
from akaike.data.cells.identifiers import is_identifier_name
from akaike.formula.formula import Formula
from akaike.formula.groups import Groups
from akaike.models.regression.solution import Solution
from akaike.runtime.arrays import Floats, Ints
from akaike.runtime.errors import InputError, UnavailableError

#: With fewer clusters the sandwich is biased downwards, so the jackknife replaces it.
MIN_SANDWICH_CLUSTERS = 30
# A column with fewer values is assumed to be a site or a batch, unless `cluster()` names it.
_MIN_INFERRED_SUBJECTS = 5


def _get_subject_codes(name: str, frame: ModelFrame) -> Ints:
    """Encode the labels of column `name` from 0. Each unlabelled row is a separate subject."""
    codes = frame.table.get_labels(name).codes[frame.positions]
    codes = np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    codes = np.unique(codes, return_inverse=True)[1]
    # Each imputed dataset has separate subjects.
    if (dataset_indices := frame.table.dataset_indices) is not None:
        codes = dataset_indices[frame.positions] * (codes.max() + 1) + codes
    return codes


def _infer_subjects(formula: Formula, response: Response, frame: ModelFrame) -> Subjects | None:
    """Return the finest grouping in which a subject has several `Surv()` events, or None."""
    if response.endpoints is None or formula.random or not formula.response.is_call("Surv"):
        return None
    names = [name for name in frame.table.names if is_identifier_name(name)]
    if formula.fold_groups is not None:
        names = [frame.table.resolve_name(formula.fold_groups)]
    events, candidates = response.endpoints[1] < np.inf, []
    for name in (name for name in names if name not in formula.columns):
        codes = _get_subject_codes(name, frame)
        has_repeated_events = np.bincount(codes[events], minlength=1).max() > 1
        if (
            has_repeated_events
            and (codes.max() + 1) * frame.count_unit > _MIN_INFERRED_SUBJECTS - 0.5
        ):
            candidates.append(Subjects(name, codes))
    return max(candidates, key=lambda subjects: subjects.codes.max(), default=None)


def attach_subjects(response: Response, formula: Formula, frame: ModelFrame) -> Response:
    """Return `response` with the subjects named by `cluster()` or inferred from the table."""
    subjects = _infer_subjects(formula, response, frame)
    notes = response.notes
    if formula.cluster:
        groups = Groups.from_nodes(formula.cluster, frame.build_evaluator())
        if len(groups) < 2:
            raise InputError(f"cluster({groups.name}) needs several groups, but has only 1.")
        subjects = Subjects(groups.name, groups.codes)
    elif subjects is None:
        return response
    else:
        name = subjects.name
        notes += (f"A value of {name} has several events, so errors are clustered by {name}.",)
    return replace(response, sample=replace(response.sample, subjects=subjects), notes=notes)


def _compute_jackknife_root(
    counts: Floats, codes: Ints, solution: Solution, refit: Callable[[Floats], Solution]
) -> Floats | None:
    """Return the root of the leave-one-cluster-out jackknife covariance.

    Return None if any refit has no finite, unique estimate.
    """
    deviations = []
    for code in np.unique(codes[counts > 0]):
        refitted = refit(counts * (codes != code))
        new_flags = refitted.flags.keys() - solution.flags.keys() - {"boundary"}
        if refitted.rank != solution.rank or new_flags:
            return None
        deviations.append(refitted.coef - solution.coef)
    return np.asarray(np.transpose(deviations) * np.sqrt(1 - 1 / len(deviations)))


def compute_cluster_root(
    sample: Sample,
    solution: Solution,
    refit: Callable[[Floats], Solution],
    compute_sandwich: Callable[[Sample], Floats],
) -> Floats:
    """Return W with W Wᵀ the cluster-robust covariance of `solution.coef`; NaN if there is none.

    `refit` solves for other counts, and `compute_sandwich` returns the root over a sample's units.
    """
    assert sample.subjects is not None
    codes = sample.subjects.codes
    cluster_count = sample.subjects.count_present(sample.counts)
    if cluster_count < MIN_SANDWICH_CLUSTERS and solution.flags.keys() <= {"aliased"}:
        root = _compute_jackknife_root(sample.counts, codes, solution, refit)
        if root is not None:
            return np.asarray(np.linalg.qr(root.T, mode="r")).T
    try:
        root = compute_sandwich(replace(sample, clusters=codes, crossed=False))
    except UnavailableError:
        return np.full((len(solution.coef), 1), np.nan)
    return np.asarray(root * np.sqrt(cluster_count / max(cluster_count - 1, 1)))


def get_bounded_cluster_root(scores: Floats, sample: Sample, subjects: Subjects) -> Floats:
    """Return the root of the clustered covariance of whitened `scores`, with eigenvalues ≥ 1.

    The scores of separated rows are nearly 0, so the plain sandwich would overstate precision.
    """
    root = compute_sandwich_root(scores, replace(sample, clusters=subjects.codes, crossed=False))
    eigenvalues, eigenvectors = np.linalg.eigh(root @ root.T)
    return np.asarray(eigenvectors * np.sqrt(np.maximum(eigenvalues, 1.0)))
