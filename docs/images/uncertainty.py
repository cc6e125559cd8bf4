"""Redraws the picture in uncertainty.md."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mixcobra

random = np.random.default_rng(0)
X = pd.DataFrame(
    {"wind": random.uniform(0, 30, 4000), "cloud": random.integers(0, 100, 4000) / 100}
).round({"wind": 1})
signal = random.normal(0, 3, len(X))
y = signal + (0.2 + X["cloud"]) * random.normal(size=len(X))
errors = {"calm": X["wind"] / 15, "storm": 2 - X["wind"] / 15, "plain": 1.5}
P = pd.DataFrame(
    {name: signal + size * random.normal(size=len(X)) for name, size in errors.items()}
)
model = mixcobra.LocalStackingRegressor(random_state=0)
model.fit(X[:2000], y[:2000], pred_features=P[:2000])

X, y, P = X[2000:], y[2000:], P[2000:]
figure, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
mixcobra.CoverageDisplay.from_estimator(model, X, y, pred_X=P, ax=axes[0])
mixcobra.CoverageDisplay.from_estimator(model, X, y, by="cloud", n_bins=5, pred_X=P, ax=axes[1])
mixcobra.TrustDisplay.from_estimator(model, X, by="wind", n_bins=6, pred_X=P, ax=axes[2])
figure.savefig(Path(__file__).with_suffix(".png"), dpi=80)
