import matplotlib
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_iris, make_friedman1

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def friedman():
    """300 rows to train and 100 to test: X, y, X_new, y_new."""
    X, y = make_friedman1(400, n_features=5, noise=1, random_state=0)
    return X[:300], y[:300], X[300:], y[300:]


@pytest.fixture
def iris():
    return load_iris(return_X_y=True)
