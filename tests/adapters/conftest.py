import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def rows():
    rng = np.random.default_rng(1)
    x, z = rng.normal(size=(2, 120))
    mean = np.exp(1 + 0.4 * x)
    counts = rng.poisson(rng.gamma(3, mean / 3))
    trials = rng.integers(1, 9, 120)
    events = rng.binomial(trials, 1 / (1 + np.exp(-x)))
    columns = {
        "x": x,
        "z": z,
        "g": rng.choice(list("abc"), 120),
        "y": rng.gamma(5, mean / 5),
        "count": counts,
        "zeros": counts * (rng.random(120) > 0.3),
        "b": (x + rng.logistic(size=120) > 0).astype(int),
        "grade": np.digitize(x + rng.logistic(size=120), [-1, 0, 1.5]) + 1,
        "events": events,
        "failures": trials - events,
        "w": rng.uniform(0.5, 2, 120),
        "f": rng.integers(0, 4, 120),
    }
    return pd.DataFrame(columns, index=np.arange(120) * 2 + 5)
