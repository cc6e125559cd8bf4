"""Fits MixCOBRA with its full default search on a real data set, and scores it."""

import time

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

from mixcobra import MixCOBRARegressor

X, y = load_diabetes(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=42)

start = time.perf_counter()
model = MixCOBRARegressor(random_state=42).fit(X_train, y_train)
elapsed = time.perf_counter() - start

print(f"{model.optimization_outputs_['evaluations']:,} candidates in {elapsed:.2f} s")
print(f"alpha = {model.alpha_:.3g}, beta = {model.beta_:.3g}")
print(f"test R2 = {model.score(X_test, y_test):.3f}")
