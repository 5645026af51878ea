"""Test tiers, and the settings that all tests share."""

import os
import signal
from collections import defaultdict
from pathlib import Path

from hypothesis import HealthCheck, settings

# Test processes already use every core, and BLAS threads that spin would slow them severalfold.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A background job inherits an ignored SIGINT, which would make the interrupt tests hang.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "quick",
    deadline=None,
    derandomize=True,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

#: The paths, relative to this directory, that the quick tier covers.
QUICK_PATHS = (
    "core",
    "criteria/test_criteria.py",
    "data",
    "inference/test_averaging.py",
    "inference/test_batches.py",
    "models/regression",
    "saved/test_round_trip.py",
    "search/test_exact.py",
    "selection/test_compare.py",
    "test_dispatch.py",
    "test_structure.py",
)


def pytest_addoption(parser):
    parser.addoption(
        "--tier",
        choices=("quick", "default", "full"),
        default="default",
        help="quick: one case of the main tests; default: a sample of slow cases; full: all cases",
    )


def get_case_limit(item, tier):
    """Return the number of cases of the test function of `item` to run, or None for all."""
    marker = item.get_closest_marker("slow")
    if tier == "default":
        return marker and marker.kwargs["cases"]
    path = item.path.relative_to(Path(__file__).parent)
    return int(marker is None and any(map(path.is_relative_to, QUICK_PATHS)))


def pytest_collection_modifyitems(config, items):
    if (tier := config.getoption("tier")) == "full":
        return
    cases_by_function, selected = defaultdict(list), set()
    for item in items:
        cases_by_function[item.nodeid.partition("[")[0]].append(item)
    for cases in cases_by_function.values():
        limit = get_case_limit(cases[0], tier)
        count = len(cases) if limit is None else min(limit, len(cases))
        selected.update(cases[index * len(cases) // count] for index in range(count))
    config.hook.pytest_deselected(items=[item for item in items if item not in selected])
    items[:] = [item for item in items if item in selected]
