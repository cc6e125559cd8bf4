"""Each base model that the crate evaluates gives what its own library gives."""

import functools

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble, linear_model, neighbors, preprocessing, svm, tree
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline

from mixcobra import LandmarkRidge, TableEncoder
from mixcobra._convert import ConvertedPool
from mixcobra._convert.chain import Chain, Slot
from mixcobra._convert.registry import NUMBERS, convert, convert_classifier
from mixcobra._data import Layout, read_columns
from mixcobra._pool import Pool
from mixcobra.core.estimators import MeanRegressor
from mixcobra.core.wrappers import StandardizedClassifier, StandardizedRegressor

ROWS = 300
FEW = {"n_estimators": 6, "random_state": 0}
QUIET = {"verbose": -1, "n_jobs": 1, "min_child_samples": 3, **FEW}
HISTOGRAM = {"max_iter": 6, "min_samples_leaf": 3}

TREES = [
    tree.DecisionTreeRegressor(),
    tree.DecisionTreeRegressor(min_samples_split=ROWS + 1),
    tree.DecisionTreeClassifier(),
    ensemble.RandomForestRegressor(18),
    ensemble.ExtraTreesRegressor(**FEW),
    ensemble.RandomForestClassifier(**FEW),
    ensemble.ExtraTreesClassifier(max_depth=4, **FEW),
    ensemble.HistGradientBoostingRegressor(**HISTOGRAM),
    ensemble.HistGradientBoostingRegressor(loss="poisson", **HISTOGRAM),
    ensemble.HistGradientBoostingRegressor(loss="quantile", quantile=0.8, **HISTOGRAM),
    ensemble.HistGradientBoostingClassifier(**HISTOGRAM),
    lightgbm.LGBMRegressor(**QUIET),
    lightgbm.LGBMRegressor(objective="tweedie", num_leaves=200, **QUIET),
    lightgbm.LGBMRegressor(boosting_type="rf", subsample=0.5, subsample_freq=1, **QUIET),
    lightgbm.LGBMClassifier(**QUIET),
    xgboost.XGBRegressor(**FEW),
    xgboost.XGBRegressor(objective="count:poisson", **FEW),
    xgboost.XGBRegressor(booster="dart", rate_drop=0.5, **FEW),
    xgboost.XGBRFRegressor(**FEW),
    xgboost.XGBClassifier(**FEW),
    xgboost.XGBClassifier(multi_strategy="multi_output_tree", **FEW),
]
COMPLETE_TREES = [
    ensemble.GradientBoostingRegressor(**FEW),
    ensemble.GradientBoostingClassifier(**FEW),
]
SMOOTH = [
    linear_model.LinearRegression(fit_intercept=False),
    linear_model.RidgeCV(),
    linear_model.ElasticNet(0.01),
    linear_model.HuberRegressor(),
    linear_model.BayesianRidge(),
    linear_model.PoissonRegressor(),
    linear_model.TweedieRegressor(power=0),
    linear_model.TweedieRegressor(power=1.5),
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    linear_model.SGDClassifier(loss="log_loss", alpha=0.1),
    LinearDiscriminantAnalysis(),
    *(svm.SVR(kernel=kernel, coef0=0.3) for kernel in ("rbf", "linear", "poly", "sigmoid")),
    svm.SVR(epsilon=1e6),
    svm.SVC(),
    svm.NuSVC(nu=0.3, kernel="poly"),
    svm.LinearSVC(),
    KernelRidge(kernel="laplacian"),
    KernelRidge(kernel="polynomial"),
    LandmarkRidge(30, 0),
    make_pipeline(Nystroem(n_components=20), linear_model.LogisticRegression()),
    neighbors.KNeighborsRegressor(),
    neighbors.KNeighborsRegressor(9, weights="distance", p=3),
    neighbors.KNeighborsRegressor(metric="chebyshev", n_neighbors=1),
    neighbors.KNeighborsClassifier(4, metric="manhattan"),
    make_pipeline(preprocessing.MinMaxScaler(clip=True), "passthrough", linear_model.Ridge()),
    make_pipeline(preprocessing.RobustScaler(), preprocessing.MaxAbsScaler(), svm.SVR()),
    make_pipeline(preprocessing.StandardScaler(), PCA(3, whiten=True), svm.SVC()),
    GridSearchCV(linear_model.Ridge(), {"alpha": [1, 100]}, cv=2),
    ensemble.VotingRegressor([("a", svm.SVR()), ("b", linear_model.Ridge())], weights=[1, 3]),
    DummyRegressor(),
    DummyClassifier(),
    MeanRegressor(),
]


def by_kind(categories, numbers):
    return make_column_transformer((categories, ["town", "shop", "grade"]), remainder=numbers)


ON_FRAMES = [
    lightgbm.LGBMRegressor(min_data_per_group=3, cat_smooth=1, **QUIET),
    lightgbm.LGBMClassifier(min_data_per_group=3, **QUIET),
    xgboost.XGBRegressor(enable_categorical=True, **FEW),
    ensemble.HistGradientBoostingRegressor(**HISTOGRAM),
    ensemble.HistGradientBoostingClassifier(**HISTOGRAM),
    StandardizedRegressor(svm.SVR(), by_relevance=True),
    StandardizedRegressor(ensemble.ExtraTreesRegressor(**FEW)),
    StandardizedClassifier(ensemble.HistGradientBoostingClassifier(**HISTOGRAM)),
    make_pipeline(TableEncoder(target="values"), linear_model.Ridge()),
    make_pipeline(
        by_kind(
            preprocessing.OneHotEncoder(handle_unknown="ignore", drop="if_binary"),
            SimpleImputer(strategy="median"),
        ),
        linear_model.Ridge(),
    ),
    make_pipeline(
        by_kind(
            preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
            "passthrough",
        ),
        ensemble.RandomForestRegressor(**FEW),
    ),
]


def name_of(model):
    return type(model[-1] if hasattr(model, "steps") else model).__name__


def with_tasks(models):
    """Each classifier with two and with four classes, giving labels and giving probabilities."""
    kinds = [(2, "probabilities"), (4, "probabilities"), (4, "labels")]
    return [
        pytest.param(model, *task, id=f"{name_of(model)}-{task[0]}-{task[1]}")
        for model in models
        for task in (kinds if is_classifier(model) else [(0, "values")])
    ]


def numbers(rows, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    X[:, 3] = random.integers(-2, 3, rows)
    return X, np.exp(np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 3] / 3 + random.normal(size=rows) / 5)


def frame(rows, seed, shops=50):
    """Numbers with a wild value, and categories of text and of numbers, all with gaps."""
    (X, y), random = numbers(rows, seed), np.random.default_rng(seed)
    shop = random.integers(0, shops, rows)
    X[0, 2] = 1e4
    table = pd.DataFrame(
        {
            "a": X[:, 0],
            "town": pd.Categorical(np.where(X[:, 1] > 0, "Ely", "Ayr")),
            "b": X[:, 2],
            "shop": pd.Categorical([f"shop {number}" for number in shop]),
            "grade": pd.Categorical(10 * X[:, 3].astype(int)),
        }
    )
    return table.mask(random.random(table.shape) < 0.05), y + shop % 3


def fitted_pool(model, X, y, classes, kind):
    if classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    width = classes if kind == "probabilities" else y[0].size
    labels = np.arange(classes) if classes else None
    layout = Layout(["model"], kind, width, list(range(classes)))
    return Pool({"model": clone(model).fit(X, y)}, layout, labels)


def comparison(pool, X):
    """A function that holds the crate to the library, in a batch and row by row."""
    converted, model = ConvertedPool(pool, None, X), pool.models["model"]
    base = converted.base_models([0])
    assert converted.reasons == {}
    tolerance = 1e-5 if "XGB" in name_of(model) else 1e-9

    def compare(queries):
        inputs = read_columns(queries, base.columns)
        ours = base.predict(inputs, [0])
        assert_allclose(ours, pool.read("model", model, queries), tolerance, tolerance)
        assert_array_equal(base.predict(inputs[:3], [0]), ours[:3])

    return compare


def thresholds_of(model):
    chain = Chain([Slot()] * 4)
    (
        functools.partial(convert_classifier, probabilities=True)
        if is_classifier(model)
        else convert
    )(model, chain)
    (trees,) = (step["Trees"] for step in chain.steps if "Trees" in step)
    return np.array([0.0, *trees["thresholds"]]).clip(-1e30, 1e30)


@pytest.mark.parametrize(("model", "classes", "kind"), with_tasks(TREES + COMPLETE_TREES))
def test_trees_agree_on_their_thresholds_and_on_gaps(model, classes, kind):
    X, y = numbers(ROWS, 0)
    gaps = 0.0 if model in COMPLETE_TREES else 0.15
    # Only two columns have gaps in training, and the libraries treat the others otherwise.
    X[:, :2][np.random.default_rng(0).random((ROWS, 2)) < gaps] = np.nan
    pool = fitted_pool(model, X, y, classes, kind)
    compare, exact = comparison(pool, X), thresholds_of(pool.models["model"])
    single = exact.astype(np.float32)
    beside = [np.nextafter(own, own + step) for own in (exact, single) for step in (-1, 1)]
    # Halfway between two float32s, rounding goes to the even one.
    values = np.concatenate([exact, *beside, *((exact + own) / 2 for own in beside[2:])])

    @settings(max_examples=5)
    @given(st.integers(0, 2**32 - 1), st.sampled_from([4, 17, 300]))
    def on_thresholds(seed, rows):
        random = np.random.default_rng(seed)
        compare(np.where(random.random((rows, 4)) < gaps, np.nan, random.choice(values, (rows, 4))))

    on_thresholds()
    compare(random_rows := np.random.default_rng(1).choice(values, (2000, 4)))
    compare(np.asfortranarray(random_rows[:20]))


@pytest.mark.parametrize(("model", "classes", "kind"), with_tasks(SMOOTH))
def test_linear_kernel_and_neighbour_models_agree(model, classes, kind):
    X, y = numbers(ROWS, 0)
    X += np.random.default_rng(0).normal(size=X.shape) / 9
    compare = comparison(fitted_pool(model, X, y, classes, kind), X)

    @settings(max_examples=4)
    @given(st.integers(1, 2**32 - 1), st.sampled_from([4, 21, 270]), st.sampled_from([0.3, 1, 3]))
    def anywhere(seed, rows, scale):
        compare(scale * np.random.default_rng(seed).normal(size=(rows, 4)))

    anywhere()
    compare(X)


@pytest.mark.parametrize(("model", "classes", "kind"), with_tasks(ON_FRAMES))
def test_frames_agree_on_gaps_and_unseen_categories(model, classes, kind):
    X, y = frame(ROWS, 0)
    compare = comparison(pool := fitted_pool(model, X, y, classes, kind), X)
    if "XGB" in name_of(model):
        # XGBoost refuses a level that it has not seen, and so does the crate.
        base = ConvertedPool(pool, None, X).base_models([0])
        with pytest.raises(ValueError, match="a level that it was not trained on"):
            base.predict(read_columns(frame(200, 1, shops=70)[0], base.columns), [0])
        return compare(X)

    @settings(max_examples=3)
    @given(st.integers(1, 2**32 - 1), st.sampled_from([10, 200]))
    def with_new_shops(seed, rows):
        compare(frame(rows, seed, shops=70)[0])

    return with_new_shops()


@pytest.mark.parametrize(
    "model",
    [
        linear_model.Ridge(),
        ensemble.RandomForestRegressor(**FEW),
        KernelRidge(kernel="rbf"),
        neighbors.KNeighborsRegressor(),
        xgboost.XGBRegressor(**FEW),
        MultiOutputRegressor(svm.SVR()),
    ],
    ids=name_of,
)
def test_several_outputs_agree(model):
    X, y = numbers(ROWS, 0)
    comparison(fitted_pool(model, X, np.c_[y, X[:, 2] - y], 0, "values"), X)(numbers(50, 1)[0])


def test_boosters_stop_where_early_stopping_did():
    (X, y), held_out = numbers(ROWS, 0), [numbers(40, 1)]
    settings = {"n_estimators": 200, "learning_rate": 0.9, "early_stopping_rounds": 5}
    model = xgboost.XGBRegressor(**settings).fit(X, y, eval_set=held_out, verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    comparison(Pool({"model": model}, Layout(["model"], "values", 1), None), X)(held_out[0][0])


def test_an_encoder_that_learned_other_rows_keeps_its_own_levels():
    X, y = frame(ROWS, 0)
    model = make_pipeline(TableEncoder(target="values"), linear_model.Ridge())
    comparison(fitted_pool(model, X[:150], y[:150], 0, "values"), X[150:])(frame(200, 1, 70)[0])


def test_a_polars_frame_is_checked_with_gaps_too():
    X, y = frame(ROWS, 0)
    X = pl.from_pandas(X.astype({"grade": float, "town": object}))
    comparison(fitted_pool(StandardizedRegressor(svm.SVR()), X, y, 0, "values"), X)(X)


def test_neighbours_at_equal_distances_are_those_of_scikit_learn():
    X = np.random.default_rng(0).integers(0, 3, (ROWS, 4)).astype(float)
    model = neighbors.KNeighborsRegressor(7, algorithm="brute")
    comparison(fitted_pool(model, X, np.arange(ROWS) / 7, 0, "values"), X)(X)


def test_ties_that_rounding_decides_do_not_keep_neighbours_in_python():
    X = np.random.default_rng(0).integers(0, 4, (ROWS, 4)) / 10 + 7
    model = neighbors.KNeighborsRegressor(algorithm="brute")
    pool = fitted_pool(model, X, np.arange(ROWS) / 7, 0, "values")
    ours = ConvertedPool(pool, None, X).base_models([0]).predict(X, [0])
    distances = np.sort(np.linalg.norm(X[:, None] - X, axis=2))
    tied, same = np.isclose(distances[:, 4], distances[:, 5]), np.isclose(ours, pool.predict(X, 1))
    assert same[~tied].all()
    assert 0 < np.count_nonzero(tied) < ROWS


def test_a_search_tree_that_breaks_ties_otherwise_stays_in_python():
    X = np.random.default_rng(0).integers(0, 4, (ROWS, 3)).astype(float)
    pool = fitted_pool(neighbors.KNeighborsRegressor(), X, np.arange(ROWS) / 7, 0, "values")
    assert_array_equal(ConvertedPool(pool, None, X).predict(X, None, [0], 1), pool.predict(X, 1))


class Doubled(linear_model.Ridge):
    def predict(self, X):
        return 2 * super().predict(X)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Doubled(), "Doubled has no counterpart"),
        (lightgbm.LGBMRegressor(linear_tree=True, **QUIET), "linear_tree"),
        (lightgbm.LGBMRegressor(reg_sqrt=True, **QUIET), "signed_square"),
        (make_pipeline(preprocessing.FunctionTransformer(np.sin), svm.SVR()), "calls Python"),
    ],
)
def test_other_models_stay_in_python(model, reason):
    X, y = numbers(ROWS, 0)
    pool = fitted_pool(model, X, y, 0, "values")
    converted = ConvertedPool(pool, None, X)
    assert_array_equal(converted.predict(X, None, [0], 1), pool.predict(X, 1))
    assert reason in converted.reasons["model"]


@pytest.mark.parametrize("fault", ["on every row", "on gaps alone"])
def test_a_wrong_conversion_is_caught(fault, monkeypatch):
    def wrong(model, chain):
        if fault == "on gaps alone":
            chain.by_column("Fill", 1e6)
        right(model, chain)
        if fault == "on every row":
            chain.by_column("Multiply", 1.00001)

    (X, y), model = numbers(ROWS, 0), tree.DecisionTreeRegressor(max_depth=5)
    right = NUMBERS.of(model)
    monkeypatch.setitem(NUMBERS._known, ("sklearn", "DecisionTreeRegressor"), wrong)
    converted = ConvertedPool(fitted_pool(model, X, y, 0, "values"), None, X)
    assert converted.base_models([0]) is None
    assert "its predictions differ" in converted.reasons["model"]
