import numpy as np
import pandas as pd
import pytest

import akaike as ak


@pytest.fixture(scope="session")
def frame():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "c"])
    data["y"] = 1 + 2 * data.a + 0.5 * data.b + rng.normal(size=60)
    data["events"] = rng.poisson(np.exp(0.5 + 0.5 * data.a))
    data["site"] = np.arange(60) % 6
    data["day"] = np.arange(60)
    return data


@pytest.fixture
def ranking(frame):
    return ak.select("y ~ a + b + c", frame)


@pytest.fixture
def linear_data():
    """Data whose least-squares fit is 0.6 + 0.8x, with a residual sum of squares of 3.6."""
    return {"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4]}


@pytest.fixture
def special_name_ranking(frame):
    """A ranking whose model names contain markup, control and wide characters."""
    names = ["<script>alert(1)</script>", "=1+1|$x^$ & 50%_\x1b[2J", "気温"]
    return ak.compare(dict(zip(names, ["y ~ a + b", "y ~ a", "y ~ b"], strict=True)), frame)
