"""Intervals, sets and novelty for queries that lack something, and for unusual training rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import CLASSIFIERS, MIX, REGRESSORS, quick
from numpy.testing import assert_array_equal

import mixcobra

STACK, CLASS_STACK = mixcobra.LocalStackingRegressor, mixcobra.LocalStackingClassifier
WITH_INPUTS = [MIX, STACK, mixcobra.MixCOBRAClassifier, CLASS_STACK]


def combiner(kind):
    return quick(kind, estimators=None)


def target(kind, y):
    return np.digitize(y, [-2, 2]) if kind in CLASSIFIERS else y


def outcome(model, X, y, P=None):
    """The coverage of the 90% intervals or sets, and their mean width or size."""
    if getattr(model, "classes_", None) is None:
        low, high = model.predict_interval(X, pred_X=P).T
        return np.mean((low <= y) & (y <= high)), np.mean(high - low)
    sets = model.predict_set(X, pred_X=P)
    return sets[np.arange(len(y)), y].mean(), sets.sum(axis=1).mean()


def novelty(model, X, P=None):
    return np.median(model.explain(X[:200], pred_X=None if P is None else P[:200]).novelty)


def one_good_model(kind, rows=2500):
    """Idle inputs; and a good, a weak and a useless model."""
    random = np.random.default_rng(0)
    parts = random.normal(size=(rows, 3)) * [3, 2, 3]
    P = np.c_[parts[:, 0] + parts[:, 1], parts[:, 1], parts[:, 2]]
    y = target(kind, P[:, 0] + 0.5 * random.normal(size=rows))
    if kind is mixcobra.CombinedClassifier:
        P = target(kind, P).astype(float)
    elif kind in CLASSIFIERS:
        odds = np.exp(-((P[:, :, None] - [-4, 0, 4]) ** 2) / np.c_[[2, 20, 50]])
        P = odds / odds.sum(axis=2, keepdims=True)
    return random.normal(size=(rows, 2)), y, P


def without(P, model):
    P = P.copy()
    P[:, model] = np.nan
    return P


@pytest.mark.parametrize("kind", REGRESSORS + CLASSIFIERS)
@pytest.mark.parametrize("inputs", [True, False])
def test_a_missing_model_widens_as_far_as_it_matters(kind, inputs):
    X, y, P = one_good_model(kind)
    if inputs:
        model = combiner(kind).fit(X[:1000], y[:1000], pred_features=P[:1000])
    else:
        model = combiner(kind).fit(P[:1000], y[:1000], as_predictions=True)
    whole, good, useless = (
        (X[1000:], y[1000:], own) if inputs else (own, y[1000:], None)
        for own in (P[1000:], without(P[1000:], 0), without(P[1000:], 2))
    )
    # Labels give few distinct probabilities, and their ties enlarge the sets.
    assert 0.86 < outcome(model, *good)[0] < (0.99 if kind is mixcobra.CombinedClassifier else 0.96)
    assert outcome(model, *useless)[0] > 0.86
    # Classical COBRA counts every model's agreement, even a useless one's.
    slack = 1.5 if kind is mixcobra.COBRARegressor else 1.15
    assert outcome(model, *useless)[1] < slack * outcome(model, *whole)[1]
    assert novelty(model, good[0], good[2]) > 1.5 > novelty(model, useless[0], useless[2])


def houses(rows, seed=0):
    """The price follows the area and the town. The width all but repeats the area."""
    random = np.random.default_rng(seed)
    area, town = random.uniform(1, 4, rows), random.integers(0, 4, rows)
    columns = {
        "area": area,
        "width": np.sqrt(area) + 0.02 * random.normal(size=rows),
        "age": random.normal(size=rows),
        "idle": random.normal(size=rows),
        "town": np.array(list("abcd"))[town],
        "agent": random.choice(list("wxyz"), rows),
    }
    price = area**2 - 7 + 3 * columns["age"] + np.array([-4, -1, 1, 4])[town]
    return pd.DataFrame(columns), price + 0.4 * random.normal(size=rows)


@pytest.fixture(scope="module", params=WITH_INPUTS)
def on_houses(request):
    kind, (X, y) = request.param, houses(2500)
    names = ["logistic_regression", "gaussian_nb"] if kind in CLASSIFIERS else ["ridge", "svr"]
    standardized = getattr(
        mixcobra.core.wrappers,
        "StandardizedClassifier" if kind in CLASSIFIERS else "StandardizedRegressor",
    )
    pool = [(name, standardized(mixcobra.core.EstimatorFactory.create(name))) for name in names]
    model = quick(kind, estimators=pool, cross_fit=3).fit(X[:1000], target(kind, y[:1000]))
    return model, X[1000:], target(kind, y[1000:])


@pytest.mark.parametrize(
    "change",
    [
        {"area": np.nan},
        {"age": np.nan},
        {"town": "new"},
        {"town": None},
        {"area": np.nan, "width": np.nan, "age": np.nan, "idle": np.nan},
    ],
    ids=str,
)
def test_a_missing_input_that_matters_is_covered_and_novel(on_houses, change):
    model, X, y = on_houses
    coverage, width = outcome(model, X.assign(**change), y)
    # The answer is a union with the usual one, so it may cover more than was asked.
    assert 0.86 < coverage < 0.995
    assert width > 1.15 * outcome(model, X, y)[1]
    assert novelty(model, X.assign(**change)) > 1.3


@pytest.mark.parametrize("change", [{"idle": np.nan}, {"agent": "new"}], ids=str)
def test_a_missing_input_that_does_not_matter_changes_little(on_houses, change):
    model, X, y = on_houses
    coverage, width = outcome(model, X.assign(**change), y)
    assert coverage > 0.86
    assert width < 1.15 * outcome(model, X, y)[1]
    assert novelty(model, X.assign(**change)) < 1.2


def test_an_input_in_other_units_is_novel(on_houses):
    model, X, y = on_houses
    moved = X.assign(area=1 + (X["area"] - 1) / 3)
    assert novelty(model, moved) > 2.5 * novelty(model, X)
    assert np.quantile(model.explain(X).novelty, 0.99) < 2
    if not hasattr(model, "classes_"):
        assert outcome(model, moved, y)[0] > 0.8


def test_an_incomplete_answer_is_the_same_in_any_batch_and_once_stored(on_houses, tmp_path):
    model, X, _ = on_houses
    X = X[:40].mask(np.random.default_rng(0).random((40, 6)) < 0.2)
    P = model.transform(X)
    P[::7, :1] = np.nan
    method = "predict_set" if hasattr(model, "classes_") else "predict_interval"
    expected = getattr(model, method)(X, pred_X=P)
    mixcobra.save_model(model, tmp_path / "model")
    for other in (mixcobra.load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        singly = [getattr(other, method)(X.iloc[[i]], pred_X=P[[i]]) for i in range(39, -1, -1)]
        assert_array_equal(np.vstack(singly)[::-1], expected)
    if method == "predict_interval":
        assert (np.diff(model.predict_quantiles(X, np.linspace(0, 1, 21), P)) >= 0).all()


@pytest.mark.parametrize("kind", [MIX, STACK])
@pytest.mark.parametrize("relation", ["sum", "square", "levels"])
def test_novelty_sees_a_broken_relation_among_idle_columns(kind, relation):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(1200, 10)), columns=list("abcdefghij"))
    if relation == "levels":
        city = random.integers(0, 6, 1200)
        X = X.assign(a=pd.Categorical(city), k=pd.Categorical(city // 2))
        broken = X.assign(k=pd.Categorical((city // 2 + 1) % 3))
    else:
        exact = X["a"] + X["b"] + X["c"] if relation == "sum" else X["a"] ** 2
        X["k"] = exact + 0.02 * random.normal(size=1200)
        broken = X.assign(k=random.permutation(X["k"]))
    y = X["d"] + random.normal(size=1200)
    P = X[["d"]].to_numpy()
    model = combiner(kind).fit(X[:1000], y[:1000], pred_features=P[:1000])
    assert novelty(model, broken[1000:], P[1000:]) > 1.5 > novelty(model, X[1000:], P[1000:])


@pytest.mark.parametrize("kind", [MIX, STACK])
@pytest.mark.parametrize("informative", [False, True])
def test_gaps_that_were_common_in_fit_are_covered_and_not_counted_twice(kind, informative):
    random = np.random.default_rng(0)
    X, gaps = random.normal(size=(5000, 3)), random.random(5000) < 0.1
    known = np.where(gaps, 0, 3 * X[:, 0])
    y = (known if informative else 3 * X[:, 0]) + 0.5 * random.normal(size=5000)
    X[gaps, 0], P, new = np.nan, known[:, None], np.flatnonzero(gaps[2000:]) + 2000
    model = combiner(kind).fit(X[:2000], y[:2000], pred_features=P[:2000])
    coverage, width = outcome(model, X[new], y[new], P[new])
    assert coverage > 0.85
    assert width < 1.3 * 2 * 1.645 * (0.5 if informative else 3.04)


@pytest.mark.parametrize("kind", [MIX, STACK])
def test_a_missing_category_is_covered_when_a_few_training_rows_lacked_it(kind):
    random = np.random.default_rng(0)
    size, level = random.normal(size=2000), random.integers(0, 4, 2000)
    X = pd.DataFrame({"size": size, "town": np.array(list("abcd"), object)[level]})
    gaps = (np.arange(2000) < 3) | (np.arange(2000) >= 1000)
    effect = np.array([-6, -2, 2, 6])[level]
    y, P = size + effect + 0.5 * random.normal(size=2000), np.c_[size + effect * ~gaps]
    X.loc[gaps, "town"] = None
    model = combiner(kind).fit(X[:1000], y[:1000], pred_features=P[:1000])
    assert outcome(model, X[1000:], y[1000:], P[1000:])[0] > 0.85


@pytest.mark.parametrize("kind", [MIX, STACK])
def test_a_missing_flag_of_noise_is_covered(kind):
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=4000), random.random(4000) < 0.3]
    y, P = X[:, 0] + (0.2 + 2 * X[:, 1]) * random.normal(size=4000), X[:, :1]
    model = combiner(kind).fit(X[:1500], y[:1500], pred_features=P[:1500])
    assert 0.86 < outcome(model, without(X[1500:], 1), y[1500:], P[1500:])[0] < 0.95


@pytest.mark.parametrize("kind", [MIX, STACK])
def test_a_rare_noisy_subgroup_is_covered_among_many_rows(kind):
    random, rows = np.random.default_rng(0), 40_000
    X, noisy = random.normal(size=(rows + 2000, 4)), random.random(rows + 2000) < 0.003
    noisy[rows:] = np.arange(2000) < 1000
    X[:, 3], P = noisy, X[:, :1] + 0.1 * random.normal(size=(rows + 2000, 2))
    y = X[:, 0] + np.where(noisy, 5, 0.5) * random.normal(size=rows + 2000)
    settings = {} if kind is STACK else {"alpha_list": [0.1], "beta_list": [20]}
    model = quick(kind, estimators=None, **settings).fit(X[:rows], y[:rows], pred_features=P[:rows])
    flagged, others = (
        outcome(model, X[part], y[part], P[part]) for part in np.split(rows + np.arange(2000), 2)
    )
    assert flagged[0] > 0.85
    assert 0.87 < others[0] < 0.93
    assert others[1] < 1.9


@pytest.mark.parametrize("seed", [4, 5, 6])
def test_a_rare_noisy_subgroup_is_not_hidden_by_its_distance_from_the_other_rows(seed):
    random, rows = np.random.default_rng(seed), 10_000
    X, noisy = random.normal(size=(rows + 2000, 4)), random.random(rows + 2000) < 0.003
    noisy[rows:] = True
    X[:, 3], P = noisy, X[:, :1] + 0.1 * random.normal(size=(rows + 2000, 2))
    y = X[:, 0] + np.where(noisy, 5, 0.5) * random.normal(size=rows + 2000)
    model = STACK(None, random_state=0).fit(X[:rows], y[:rows], pred_features=P[:rows])
    assert outcome(model, X[rows:], y[rows:], P[rows:])[0] > 0.8


@pytest.mark.parametrize("seed", [0, 6, 8])
def test_an_exact_function_of_whole_values_is_covered(seed):
    random = np.random.default_rng(seed)
    years = random.gamma(3, 3, 1250).round().clip(0, 30)
    X, y = np.c_[years, random.normal(size=(1250, 3)) + years[:, None] / 10], years**2
    model = STACK(["ridge", "k_neighbors_regressor"], random_state=0).fit(X[:750], y[:750])
    assert outcome(model, X[750:], y[750:])[0] > 0.87
    assert np.median(np.diff(model.predict_interval(X[750:]))) < 0.01 * y.std()


@pytest.mark.parametrize("kind", REGRESSORS + CLASSIFIERS)
def test_too_few_groups_are_an_error_that_names_them(kind):
    X, _, P = one_good_model(kind, 600)
    groups = np.arange(600) % 3
    y = groups if kind in CLASSIFIERS else 5.0 * groups + X[:, 0]
    if kind in CLASSIFIERS:
        y = np.where(groups == 0, X[:, 0] > 0, 2 * (groups == 1))
    folds = {} if kind in (STACK, CLASS_STACK) else {"n_cv": 3}
    model = quick(kind, estimators=None, **folds).fit(X, y, pred_features=P, groups=groups)
    answer = model.predict_set if kind in CLASSIFIERS else model.predict_interval
    with pytest.raises(ValueError, match=r"only 3 groups.*column of X and leave `groups` out"):
        answer(X, 0.95, P)


@pytest.mark.parametrize("kind", [MIX, STACK])
@pytest.mark.parametrize("wild", ["target", "input", "prediction"])
def test_one_wild_row_spoils_neither_intervals_nor_novelty(kind, wild):
    random = np.random.default_rng(0)
    X = random.normal(size=(2500, 3))
    P = 3 * X[:, :1] + 0.2 * random.normal(size=(2500, 2))
    y = 3 * X[:, 0] + 0.5 * random.normal(size=2500)
    {"target": y[:, None], "input": X[:, 1:], "prediction": P[:, 1:]}[wild][5, 0] = 1e4
    model = quick(kind, estimators=None, loss="mae").fit(X[:1000], y[:1000], pred_features=P[:1000])
    X, y, P = X[1000:], y[1000:], P[1000:]
    coverage, width = outcome(model, X, y, P)
    assert 0.86 < coverage < 0.95
    assert novelty(model, X, P) < 1.2
    assert novelty(model, X + 20 * np.eye(3)[1], P) > 10
    assert outcome(model, X + 20 * np.eye(3)[1], y, P)[1] > 3 * width
    assert outcome(model, without(X, 0), y, 0 * P)[0] > 0.86


@pytest.mark.parametrize("kind", WITH_INPUTS)
def test_a_stream_widens_for_a_missing_model_and_replays_as_it_loops(kind):
    X, y, P = one_good_model(kind, 1700)
    model = quick(kind, estimators=None, half_life=1000).fit(
        X[:800], y[:800], pred_features=P[:800]
    )
    X, y, P = X[800:], y[800:], P[800:]
    assert 0.86 < outcome(model, X, y, without(P, 0))[0] < 0.97
    assert outcome(model, without(X, 0), y, P)[1] < 1.15 * outcome(model, X, y, P)[1]

    P[:30:3, 0], twin, answers = np.nan, pickle.loads(pickle.dumps(model)), []
    answer = twin.predict_set if kind in CLASSIFIERS else twin.predict_interval
    for row in np.arange(30)[:, None]:
        answers.append(answer(X[row], pred_X=P[row]))
        twin.partial_fit(X[row], y[row], pred_features=P[row])
    replay = model.replay(X[:30], y[:30], P[:30])
    assert_array_equal(replay.sets if kind in CLASSIFIERS else replay.intervals, np.vstack(answers))


@pytest.mark.parametrize("kind", [MIX, STACK])
@pytest.mark.parametrize("half_life", [None, "auto"])
def test_each_output_widens_for_the_input_that_it_needs(kind, half_life):
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 2))
    Y = 3 * X + 0.5 * random.normal(size=X.shape)
    model = quick(kind, estimators=None, half_life=half_life)
    model.fit(X[:1000], Y[:1000], pred_features=3 * X[:1000, None])
    X, Y = X[1000:], Y[1000:]
    usual = model.predict_interval(X, pred_X=3 * X[:, None])
    ends = model.predict_interval(without(X, 0), pred_X=[0, 3] * X[:, None])
    assert (((ends[..., 0] <= Y) & (ends[..., 1] >= Y)).mean(axis=0) > 0.85).all()
    assert np.diff(ends[:, 1]).mean() < 1.3 * np.diff(usual[:, 1]).mean()


@pytest.mark.parametrize("kind", [MIX, STACK])
@pytest.mark.parametrize("shape", ["product", "many weak inputs"])
def test_missing_inputs_are_covered_whatever_the_shape_of_their_effect(kind, shape):
    random = np.random.default_rng(0)
    X = random.normal(size=(2500, 4 if shape == "product" else 40))
    lacking = X[1000:].copy()
    lacking[:, : X.shape[1] // 4] = np.nan

    def signal(X):
        X = np.nan_to_num(X)
        return 3 * X[:, :1] * X[:, 1:2] if shape == "product" else 0.3 * X.sum(axis=1)[:, None]

    y = signal(X)[:, 0] + 0.5 * random.normal(size=2500)
    model = combiner(kind).fit(X[:1000], y[:1000], pred_features=signal(X[:1000]))
    assert 0.86 < outcome(model, lacking, y[1000:], signal(lacking))[0] < 0.97


@pytest.mark.parametrize("kind", [MIX, STACK])
def test_an_incomplete_answer_does_not_depend_on_earlier_queries(kind):
    X, y, P = one_good_model(kind, 700)
    answers = []
    for asks_first in (True, False):
        model = combiner(kind).fit(X[:600], y[:600], pred_features=P[:600])
        if asks_first:
            model.predict_interval(X[:5], pred_X=without(P[:5], 0))
        model.partial_fit(X[600:620], y[600:620], pred_features=P[600:620])
        answers.append(model.predict_interval(X[620:], pred_X=without(P[620:], 0)))
    assert_array_equal(*answers)
