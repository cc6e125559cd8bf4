"""Redraws the manual's pictures."""

from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes, make_friedman1

import mixcobra

FOLDER = Path(__file__).parent

X, y = make_friedman1(1001, noise=1, random_state=0)
model = mixcobra.MixCOBRARegressor(cross_fit=5, random_state=0).fit(X[:-1], y[:-1])
figure, axes = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
mixcobra.SearchDisplay.from_estimator(model, ax=axes[0])
mixcobra.HeldOutErrorDisplay.from_estimator(model, ax=axes[1])
figure.savefig(FOLDER / "search.png", dpi=90)

frame, target = load_diabetes(return_X_y=True, as_frame=True)
curve = mixcobra.GradientCOBRA(random_state=0).fit(frame[1:], target[1:])
figure, axes = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
mixcobra.SearchDisplay.from_estimator(curve, ax=axes[0])
mixcobra.NeighborsDisplay.from_estimator(curve, frame, ax=axes[1])
figure.savefig(FOLDER / "neighbors.png", dpi=90)

# The guide's own code makes its picture.
guide, names = (FOLDER.parent / "blending.md").read_text("utf-8"), {}
exec(guide.split("```python\n")[1].split("```")[0], names)
blend, X_new, P_new = names["blend"], names["X_new"], names["P_new"]
figure, axes = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
mixcobra.HeldOutErrorDisplay.from_estimator(blend, ax=axes[0])
mixcobra.TrustDisplay.from_estimator(blend, X_new, pred_X=P_new, by="age", ax=axes[1])
figure.savefig(FOLDER / "blending.png", dpi=90)

guide, names = (FOLDER.parent / "forecasting.md").read_text("utf-8"), {}
exec("".join(block.split("```")[0] for block in guide.split("```python\n")[1:]), names)
figure, axes = plt.subplots(figsize=(11, 5), layout="constrained")
mixcobra.ReplayDisplay(names["replay"]).plot(axes)
figure.savefig(FOLDER / "forecasting.png", dpi=90)
