import numpy as np
import pandas as pd
import pytest

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="session")
def start_cluster():
    return lambda worker_count: distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="session")
def cluster(start_cluster):
    with start_cluster(2) as local_cluster:
        yield local_cluster


@pytest.fixture(scope="session")
def frame():
    """A data frame sorted by `g`, so that each partition lacks some levels of `g`."""
    rng, n = np.random.default_rng(0), 900
    g = np.sort(rng.choice(["01", "1.5", "b", "c"], n))[::-1]
    x, z, u = rng.normal(size=(3, n))
    eta = 0.4 * x - 0.3 * z + 0.4 * (g == "b")
    m, exposure = rng.integers(1, 9, n), rng.uniform(1, 3, n)
    p = 1 / (1 + np.exp(-eta))
    data = pd.DataFrame({
        "y": 8 + eta + rng.normal(size=n), "x": x, "z": z, "u": u, "g": g,
        "h": rng.integers(3, size=n), "time": 1.7e9 + 1e3 * rng.normal(size=n), "tiny": 1e-12 * u,
        "twice": 2 * x, "w": rng.uniform(0.5, 2, n), "f": rng.integers(4, size=n), "m": m,
        "exposure": exposure, "wins": rng.binomial(m, p),
        "event": np.where(rng.random(n) < p, "yes", "no"),
        "count": rng.poisson(exposure * np.exp(1 + eta)),
        "clumped": rng.poisson(rng.gamma(2, np.exp(1 + eta) / 2)),
        "even": rng.binomial(6, p), "amount": rng.gamma(5, np.exp(1 + eta / 2) / 5),
        "gappy": np.where((np.arange(n) < 320) | (rng.random(n) < 0.1), np.nan, u),
    })  # fmt: skip
    data.loc[[5, 700], "g"] = None
    return data
