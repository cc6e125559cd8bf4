"""The estimators among other tools: notebooks, shap, and scikit-learn's inspection and wrappers."""

import numpy as np
import pandas as pd
import pytest
import skops.io
from helpers import CLASSIFIERS, ESTIMATORS, REGRESSORS, outputs, problem, quick, target_for
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.inspection import partial_dependence, permutation_importance

import mixcobra

X, Y, _ = problem(200)
FRAME = pd.DataFrame(X, columns=list("abc"))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_notebook_shows_the_base_models_and_computes_nothing_costly(kind, monkeypatch):
    model = quick(kind)
    label = model.estimators[0]
    assert label in model._repr_html_()
    model.fit(FRAME, target_for(model, Y))
    for name in ("distance_matrix_y_", "held_out_errors_", "optimization_outputs_", "Y_l_norm_"):
        monkeypatch.setattr(kind, name, property(lambda _: pytest.fail("it was computed")))
    assert {"predict", "estimators_"} <= set(dir(model))
    assert label in model._repr_html_()


@pytest.mark.parametrize("classes", [None, 2, 3])
def test_transform_gives_what_a_stack_of_scikit_learn_gives(classes):
    if classes is None:
        ours, theirs, y = mixcobra.LocalStackingRegressor(["ridge", "svr"]), StackingRegressor, Y
    else:
        ours, theirs = (
            mixcobra.LocalStackingClassifier(["gaussian_nb", "logistic_regression"]),
            StackingClassifier,
        )
        y = np.digitize(Y, [0, 1][: classes - 1])
    found = ours.set_output(transform="pandas").fit(FRAME, y).transform(FRAME[5:])
    stack = theirs([(name, clone(own)) for name, own in ours.named_estimators_.items()])
    expected = stack.set_output(transform="pandas").fit(FRAME, y).transform(FRAME[5:])
    pd.testing.assert_frame_equal(found, expected.add_prefix("local"))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_inspection_finds_the_columns_that_matter(kind):
    model = quick(kind)
    y = target_for(model, Y)
    importances = permutation_importance(model.fit(FRAME, y), FRAME, y, n_repeats=2, random_state=0)
    assert importances.importances_mean.argsort().tolist() == [2, 0, 1]
    curve = partial_dependence(model, FRAME, ["b"], grid_resolution=4)["average"][-1]
    assert curve[-1] > curve[0] + 0.3


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_transformed_target(kind):
    wrapped = TransformedTargetRegressor(quick(kind), func=np.log, inverse_func=np.exp)
    assert_allclose(
        np.log(wrapped.fit(X, np.exp(Y)).predict(X)), quick(kind).fit(X, Y).predict(X), atol=1e-4
    )


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_calibration(kind):
    labels = np.where(Y > 0, "up", "down")
    assert CalibratedClassifierCV(quick(kind), cv=2).fit(FRAME, labels).score(FRAME, labels) > 0.8


def test_shap_never_takes_the_stack_for_a_linear_model():
    shap = pytest.importorskip("shap")
    # There are as many models as columns, so the weights would pass for slopes.
    model = quick(mixcobra.LocalStackingRegressor).fit(X, Y)
    with pytest.raises((TypeError, ValueError)):
        shap.Explainer(model, X)(X[:3])
    found = shap.Explainer(model.predict, X[:20])(X[:3])
    assert_allclose(found.values.sum(axis=1) + found.base_values, model.predict(X[:3]))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_out_of_fold_predictions_are_labelled_by_row_and_model(kind):
    model, frame = quick(kind, cross_fit=5), FRAME.set_axis(range(900, 700, -1))
    table = model.fit(frame, target_for(model, Y)).oof_predictions_
    assert list(table.columns.unique(0)) == list(model.named_estimators_)
    assert_array_equal(table.index, frame.index)
    assert_array_equal(table, model.pred_l_)
    assert model.held_out_predictions_.size == outputs(model, frame).size


DAYS = pd.date_range("2020-01-01", periods=200)
TYPED = {
    "naive": lambda: DAYS,
    "zoned": lambda: DAYS.tz_localize("Asia/Tokyo"),
    "objects": lambda: DAYS.astype(object),
    "periods": lambda: DAYS.to_period("D"),
    "durations": lambda: DAYS - DAYS[0],
    "bins": lambda: pd.cut(X[:, 0], 3),
    "arrow timestamps": lambda: pd.array(DAYS, "timestamp[us][pyarrow]"),
    "arrow durations": lambda: pd.array(DAYS - DAYS[0], "duration[s][pyarrow]"),
}


@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, "naive") for kind in ESTIMATORS[1:]] + [(ESTIMATORS[0], name) for name in TYPED],
)
def test_skops_round_trips_any_column_and_index(kind, name):
    if name.startswith("arrow"):
        pytest.importorskip("pyarrow")
    values, model = TYPED[name](), quick(kind)
    frame = FRAME.assign(d=values).set_axis(pd.MultiIndex.from_arrays([values, range(200)]))
    contents = skops.io.dumps(model.fit(frame, target_for(model, Y)))
    twin = skops.io.loads(contents, trusted=skops.io.get_untrusted_types(data=contents))
    assert_array_equal(outputs(twin, frame), outputs(model, frame))
    assert twin.explain(frame[:3]).index.tolist() == model.explain(frame[:3]).index.tolist()
    pd.testing.assert_frame_equal(twin.X_l_, model.X_l_, check_freq=False)
