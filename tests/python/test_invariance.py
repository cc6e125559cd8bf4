"""Changes to the data that must not change the answer, and data at the extremes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import (
    CLASSIFIERS,
    ESTIMATORS,
    MIX,
    REGRESSORS,
    VOTING_CLASSIFIERS,
    outputs,
    problem,
    quick,
    target_for,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import mixcobra

FOLLOWERS = ["linear_regression", "ridge", "k_neighbors_regressor"]


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e6), (1e-15, 0), (1e12, -3e12)])
def test_the_units_of_y_do_not_matter(kind, scale, offset, friedman):
    X, y, X_new, _ = friedman
    model = quick(kind, estimators=FOLLOWERS)
    expected = model.fit(X, y).predict(X_new)
    assert_allclose(
        (model.fit(X, y * scale + offset).predict(X_new) - offset) / scale, expected, rtol=1e-6
    )


@pytest.mark.parametrize("kind", [MIX, mixcobra.LocalStackingRegressor])
def test_the_units_of_each_column_do_not_matter(kind):
    X, y, P = problem(200)
    moved = X * [1e-9, 86400, 1e200] + [0, 1.7e9, 0]
    plain, other = (
        quick(kind).fit(table, y, pred_features=P).predict(table[:50], P[50:100])
        for table in (X, moved)
    )
    assert_allclose(other, plain, atol=1e-6)


def test_an_outlier_that_only_trains_a_robust_model_does_no_harm(friedman):
    X, y, X_new, y_new = friedman
    model = MIX([("huber_regressor", {"max_iter": 1000})], random_state=0)
    clean = model.fit(X, y).score(X_new, y_new)
    spoiled = y.copy()
    spoiled[np.random.default_rng(0).permutation(300)[0]] = 1e4
    assert 1e4 in model.fit(X, spoiled).y_k_
    assert model.score(X_new, y_new) == pytest.approx(clean, abs=0.02)


def test_timestamps_and_constant_columns_change_nothing():
    x = np.random.default_rng(0).uniform(size=(400, 1))
    y, model = np.sin(12 * x[:, 0]), MIX(["mean"], random_state=0)
    expected = model.fit(x[:300], y[:300]).predict(x[300:])
    assert model.score(x[300:], y[300:]) > 0.99
    for table in (1.7e9 + 86400 * x, np.hstack([x, np.full_like(x, 1e6)])):
        assert_allclose(model.fit(table[:300], y[:300]).predict(table[300:]), expected, atol=1e-7)


@pytest.mark.parametrize("kernel", ["rbf", "exponential", "reverse_cosh", "epanechnikov", "naive"])
def test_far_queries_get_the_nearest_targets_or_the_fallback(kernel):
    x = np.linspace(0, 1, 300)[:, None]
    model = MIX(["linear_regression"], kernel=kernel, random_state=0).fit(x, 100 * x[:, 0])
    expected = 100 if model.kernel_.is_continuous() else model.global_mean_
    assert_allclose(model.predict([[1.21], [1.22], [1e6], [1e200]]), expected, atol=2)


def layouts(X):
    frozen = X.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)
    yield from (
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        frozen,
        unaligned,
    )
    yield from (
        X.astype(np.float32),
        X.astype(np.uint8),
        X.astype(">f8"),
        X.astype(object),
        X.tolist(),
    )


def test_layout_and_dtype_do_not_matter(friedman):
    X, y = np.round(200 * friedman[0]), friedman[1]
    expected, matrix = quick().fit(X, y).predict(X), mixcobra.core.EuclideanDistance().matrix(X, X)
    given = quick().fit(X, y, pred_features=X).predict(X, X)
    for table in layouts(X):
        assert_allclose(quick().fit(table, y).predict(table), expected, rtol=1e-5)
        assert_array_equal(quick().fit(table, y, pred_features=table).predict(table, table), given)
        assert_array_equal(mixcobra.core.EuclideanDistance().matrix(table, table), matrix)
        assert_array_equal(table, X)


@pytest.mark.parametrize(
    "source", [lambda: 0, lambda: np.random.RandomState(0), lambda: np.random.default_rng(0)]
)
def test_the_seed_reaches_everything(source, friedman):
    X, y, X_new, _ = friedman
    models = [
        ("random_forest_regressor", {"n_estimators": 3}),
        make_pipeline(mixcobra.LandmarkRidge(20)),
    ]
    first, second = (
        quick(estimators=models, random_state=source()).fit(X, y).predict(X_new) for _ in range(2)
    )
    assert_array_equal(first, second)


def test_a_fitted_model_shares_nothing_with_its_caller(friedman):
    X, y, X_l, y_l = friedman
    shared, weights = Ridge(), np.ones(400)
    first = quick(estimators=[shared]).fit(X, y, X_l=X_l, y_l=y_l, sample_weight=weights)
    queries = X.copy()
    expected = first.predict_interval(queries), first.predict(queries)
    quick(estimators=[shared]).fit(X, -y)
    y_l[:], X_l[:], weights[::2] = 0, 0, 0
    assert_array_equal(first.predict_interval(queries), expected[0])
    assert_array_equal(first.predict(queries), expected[1])
    assert first.y_l_.all()
    assert not hasattr(shared, "coef_")


def test_a_refit_is_like_a_fresh_object(friedman):
    _, y, P = problem(100)
    used = quick(one_parameter=True).fit(
        pd.DataFrame(friedman[0], columns=list("abcde")), friedman[1]
    )
    used.set_params(one_parameter=False).fit(P, y, as_predictions=True)
    fresh = quick().fit(P, y, as_predictions=True)
    assert_array_equal(used.predict(P), fresh.predict(P))
    assert vars(used).keys() == vars(fresh).keys()


def test_reordered_inputs_are_refused_and_predictions_go_by_name():
    X, y, P = problem(100)
    X, P = pd.DataFrame(X, columns=list("abc")), pd.DataFrame(P, columns=list("pqr"))
    model = quick().fit(X, y, pred_features=P)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X.iloc[:, ::-1], P)
    assert_array_equal(model.predict(X, P.iloc[:, ::-1]), model.predict(X, P))
    with pytest.raises(ValueError, match="pred_X has the columns"):
        model.predict(X, P.set_axis(list("pqs"), axis=1))


def mixed_frame(rows=240):
    random = np.random.default_rng(0)
    size, town = random.normal(size=rows), random.choice(["Ayr", "Ely", "Rye"], rows)
    frame = pd.DataFrame(
        {
            "size": np.where(np.arange(rows) % 17 == 0, np.nan, size),
            "town": np.where(np.arange(rows) % 23 == 0, None, town),
            "grade": pd.Categorical(random.choice([10, 20], rows)),
            "new": random.uniform(size=rows) > 0.5,
            "rooms": pd.array(
                [None if row % 13 == 0 else row % 4 for row in range(rows)], dtype="Int64"
            ),
            "sold": pd.date_range("2020-01-01", periods=rows, tz="UTC").where(np.arange(rows) != 5),
            "note": [f"note {row}" for row in range(rows)],
        }
    )
    return frame, size + 3 * (town == "Ely") + 0.1 * random.normal(size=rows)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_mixed_frame_reaches_pipelines_intact_and_suits_named_models(kind):
    frame, y = mixed_frame()
    columns = make_column_transformer(
        (SimpleImputer(), ["size", "rooms"]),
        (OneHotEncoder(handle_unknown="ignore"), ["town", "grade"]),
    )
    for models in ([make_pipeline(columns, Ridge())], ["ridge", "decision_tree_regressor"]):
        model = quick(kind, estimators=models).fit(frame[:180], y[:180])
        assert model.score(frame[180:], y[180:]) > 0.75
        assert model.X_k_.dtypes.equals(frame.dtypes)


def test_polars_and_pandas_encode_alike():
    frame, _ = mixed_frame()
    columns = {
        name: [None if pd.isna(value) else value for value in frame[name].tolist()]
        for name in frame
    }
    other = pl.DataFrame(columns).with_columns(pl.col("grade").cast(pl.String).cast(pl.Categorical))
    encoded = mixcobra.TableEncoder().fit_transform(frame)
    assert encoded.shape == (240, 4 + 4 + 2 + 1)
    assert_allclose(mixcobra.TableEncoder().fit_transform(other), encoded)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_degenerate_tables_give_sensible_predictions(kind, friedman):
    X, y, X_new, _ = friedman
    constant = quick(kind).fit(X, np.full(300, 7.0))
    assert_allclose(constant.predict(X_new), 7)
    assert_allclose(constant.predict_interval(X_new), 7)
    assert_allclose(
        quick(kind).fit(np.ones((300, 2)), y).predict(np.ones((3, 2))), y.mean(), rtol=0.1
    )
    assert quick(kind).fit(X[:, 3:4], y).score(X[:, 3:4], y) > 0.25
    repeated = np.repeat(np.arange(10), 30)
    assert quick(kind).fit(X[repeated], y[repeated]).score(X[:10], y[:10]) > 0.99


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc_ovr"])
def test_iris_in_class_order(kind, scoring, iris):
    assert cross_val_score(kind(random_state=0), *iris, cv=3, scoring=scoring).mean() > 0.9


@pytest.mark.parametrize("kind", VOTING_CLASSIFIERS)
@pytest.mark.parametrize("names", [("dog", "cat"), (True, False), (70, -3), (2.0, 5.0)])
@pytest.mark.parametrize("distance", ["hamming", "euclidean"])
def test_label_names_never_matter(kind, names, distance, friedman):
    X, y, X_new, _ = friedman
    codes = 1 * (y > 14)

    def fitted(names):
        models = [
            LogisticRegression(class_weight={names[0]: 2, names[1]: 1}),
            "k_neighbors_classifier",
        ]
        return quick(kind, estimators=models, distance=distance).fit(
            X, pd.Series(np.array(names)[codes])
        )

    named, plain = fitted(names), fitted((0, 1))
    assert_array_equal(named.predict(X_new), np.array(names)[plain.predict(X_new)])
    if distance == "euclidean" or kind is mixcobra.CombinedClassifier:
        assert_allclose(
            named.predict_proba(X_new)[:, np.argsort(np.argsort(names))],
            plain.predict_proba(X_new),
            atol=1e-6,
        )


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("cross_fit", [None, 3])
def test_a_class_of_one_row_keeps_its_column(kind, cross_fit):
    y = np.repeat([0, 1, 2], [15, 1, 15])
    X = y[:, None] + np.random.default_rng(0).normal(0, 0.1, (31, 2))
    for seed in range(4):
        model = quick(kind, cross_fit=cross_fit, random_state=seed).fit(X, y)
        shares = model.predict_proba(X)
        assert list(model.classes_) == [0, 1, 2]
        assert_allclose(shares.sum(axis=1), 1)
        assert (shares[y == 2, 2] > 0.5).all()


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_given_predictions_may_be_labels_of_any_type(kind):
    X, y, P = problem(90)
    names, codes, votes = (
        np.array(["low", "mid", "top"]),
        np.digitize(y, [-0.5, 0.5]),
        np.digitize(P, [-0.5, 0.5]),
    )
    by_code = quick(kind).fit(X, codes, pred_features=votes)
    by_name = quick(kind).fit(X, names[codes], pred_features=pd.DataFrame(names[votes]))
    assert_allclose(by_name.predict_proba(X, names[votes]), by_code.predict_proba(X, votes))
    with pytest.raises(ValueError, match="a label that fit never saw"):
        by_name.predict(X, np.full((90, 3), "other"))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_batches_of_queries_do_not_matter(kind, friedman, monkeypatch):
    X, y, X_new, _ = friedman
    model = quick(kind)
    frame, new = (pd.DataFrame(table, columns=list("abcde")) for table in (X, X_new))
    expected = outputs(model.fit(frame, target_for(model, y)), new), model.explain(new).weights
    monkeypatch.setattr(mixcobra._convert.pool, "_BATCH", 7)
    assert_allclose(outputs(model, new), expected[0])
    assert_allclose(model.explain(new).weights, expected[1])
