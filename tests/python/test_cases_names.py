"""Among ready-made predictions, names win over positions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import CLASSIFIERS, ESTIMATORS, REGRESSORS, outputs, problem, quick, target_for
from numpy.testing import assert_allclose, assert_array_equal

import mixcobra

X, Y, P = problem(90)
MODELS = ["boost", "shallow_boost", "knn"]
BLENDS = [mixcobra.MixCOBRAClassifier, mixcobra.LocalStackingClassifier]
CODES = np.digitize(Y, [-0.5, 0.5])
ODDS = np.exp(-((P[:, :, None] - [-1, 0, 1]) ** 2))
SHARES = ODDS / ODDS.sum(axis=2, keepdims=True)
CHANCES = 1 / (1 + np.exp(-3 * P))


@pytest.fixture
def stored(tmp_path):
    def store(model):
        mixcobra.save_model(model, tmp_path / "model")
        return mixcobra.load_model(tmp_path / "model")

    return store


def answers(model, *arguments):
    classifies = getattr(model, "classes_", None) is not None
    return (model.predict_proba if classifies else model.predict)(*arguments)


def named_forms(values, labels):
    """Each model's columns under `labels`, and in an order of its own."""
    frames = {
        name: pd.DataFrame(values[:, place], columns=labels).iloc[:, np.roll([0, 2, 1], place)]
        for place, name in enumerate(MODELS)
    }
    side_by_side = pd.concat(frames, axis=1)
    texts = [frame.rename(columns=str) for frame in frames.values()]
    return {
        "list": list(frames.values()),
        "dict": frames,
        "nested dict": {name: dict(frame.items()) for name, frame in frames.items()},
        "polars": [pl.from_pandas(frame) for frame in texts],
        "arrow": tuple(pa.Table.from_pandas(frame) for frame in texts),
        "prefixed": [frame.add_prefix("p_") for frame in frames.values()],
        "glued": [frame.add_prefix("prob") for frame in frames.values()],
        "record arrays": [frame.to_records(index=False) for frame in texts],
        "array first": [values[:, 0], *list(frames.values())[1:]],
        "model, label": side_by_side,
        "label, model": side_by_side.swaplevel(axis=1).iloc[:, [0, 3, 6, 1, 4, 7, 2, 5, 8]],
        "repeated": pd.concat(frames.values(), axis=1),
        "flat": side_by_side.set_axis([f"{a}_{b}" for a, b in side_by_side.columns], axis=1),
    }


@pytest.mark.parametrize("kind", BLENDS)
@pytest.mark.parametrize("labels", [["ant", "bee", "cow"], [0, 1, 2], [1, 2, 3], [-1.0, 1.0, 10.0]])
def test_classes_are_found_by_name(kind, labels, stored):
    y = np.array(labels)[CODES]
    plain = quick(kind).fit(X, y, pred_features=SHARES)
    expected, file = plain.predict_proba(X, SHARES), stored(plain)
    for form, given in named_forms(SHARES, labels).items():
        named = [quick(kind).fit(X, y, pred_features=given)] if labels[0] in ("ant", 1) else []
        for model in (plain, file, *named, *map(stored, named)):
            for own in (given, SHARES):
                assert_allclose(model.predict_proba(X, own), expected, atol=1e-12, err_msg=form)


@pytest.mark.parametrize("kind", BLENDS)
def test_names_count_as_x_and_in_later_rows(kind, stored):
    y, forms = np.array(["ant", "bee", "cow"])[CODES], named_forms(SHARES, ["ant", "bee", "cow"])
    plain = quick(kind).fit(SHARES, y, as_predictions=True).partial_fit(SHARES[::-1], y)
    later = named_forms(SHARES[::-1], ["ant", "bee", "cow"])
    for form in ("list", "flat", "model, label"):
        model = quick(kind).fit(forms[form], y, as_predictions=True).partial_fit(later[form], y)
        for own in (model, stored(model)):
            for given in (forms[form], forms["dict"]):
                assert_allclose(own.predict_proba(given), plain.predict_proba(SHARES), atol=1e-12)


@pytest.mark.parametrize(
    ("labels", "names"),
    [([0, 1], [False, True]), (["no sale", "on hold"], ["pNoSale", "pOnHold"])],
)
def test_a_class_may_be_spelled_another_way(labels, names):
    y, shares = np.array(labels)[1 * (Y > 0)], np.dstack([1 - CHANCES, CHANCES])
    frames = [pd.DataFrame(own, columns=names).iloc[:, ::-1] for own in shares.swapaxes(0, 1)]
    model = quick(BLENDS[0]).fit(X, y, pred_features=frames)
    assert_array_equal(model.pred_l_, shares.reshape(90, -1))


def test_scores_that_do_not_add_up_are_found_by_name_too():
    labels = ["ant", "bee", "cow"]
    model = quick(BLENDS[0]).fit(X, np.array(labels)[CODES], pred_features=np.log(ODDS))
    flat = named_forms(np.log(ODDS), labels)["flat"]
    assert_array_equal(model.predict_proba(X, flat), model.predict_proba(X, np.log(ODDS)))


def test_a_model_that_lacks_a_class_gives_it_no_chance():
    y, shares = np.array(["ant", "bee", "cow"])[CODES], SHARES.copy()
    shares[:, 0] = np.c_[CHANCES[:, 0], np.zeros(90), 1 - CHANCES[:, 0]]
    frames = named_forms(shares, ["ant", "bee", "cow"])["list"]
    frames[0] = frames[0][["cow", "ant"]]
    model = quick(BLENDS[1]).fit(X, y, pred_features=frames)
    assert_array_equal(model.pred_l_, shares.reshape(90, -1))


@pytest.mark.parametrize("kind", BLENDS)
@pytest.mark.parametrize("labels", [("churn", "stay"), (False, True), (-1, 1)])
def test_one_column_may_name_either_of_two_classes(kind, labels, stored):
    y = np.array(labels)[1 * (Y > 0)]
    plain = quick(kind).fit(X, y, pred_features=CHANCES)
    frames = [pd.DataFrame({labels[1]: own, labels[0]: 1 - own}) for own in CHANCES.T]
    first = [frame[labels[0]] for frame in frames]
    forms = [
        first,
        [own.to_frame() for own in first],
        [frames[0][labels[1]], *first[1:]],
        dict(zip(MODELS, first, strict=True)),
        pd.concat([own.to_frame() for own in first], axis=1, keys=MODELS),
        frames,
    ]
    if labels[0] != -1:
        forms.append(pd.concat(first, axis=1, keys=[f"{name}_{labels[0]}" for name in MODELS]))
    for given in forms:
        for model in (plain, stored(plain), quick(kind).fit(X, y, pred_features=given)):
            assert_allclose(
                model.predict_proba(X, given), plain.predict_proba(X, CHANCES), atol=1e-6
            )


@pytest.mark.parametrize("names", [["model_a", "model_b"], ["a1", "b1"], [0, 1], ["m0", "m1"]])
@pytest.mark.parametrize("labels", ["ab", [0, 1]])
def test_models_are_not_taken_for_classes(names, labels):
    y, given = np.array([*labels])[1 * (Y > 0)], pd.DataFrame(CHANCES[:, :2], columns=names)
    for own in (given, [given[name] for name in names]):
        model = quick(BLENDS[1]).fit(X, y, pred_features=own)
        assert_array_equal(model.pred_l_, CHANCES[:, :2])
    row = pd.DataFrame([[0.25, 0.75]], columns=names)
    assert_array_equal(model.transform(X[:1], row), row)


def test_names_that_contradict_each_other_are_refused():
    y, model = np.array(["ant", "bee", "cow"])[CODES], quick(BLENDS[1])
    with pytest.raises(ValueError, match="but y has the classes"):
        model.fit(X, y, pred_features=named_forms(SHARES, ["bee", "cow", "dog"])["list"])
    strange = named_forms(SHARES, ["x", "y", "z"])["list"]
    with pytest.raises(ValueError, match="name them after the classes"):
        model.fit(X, y, pred_features=strange)
    # Where they agree, the order at fit is that of the classes.
    model.fit(X, y, pred_features=[frame[["x", "y", "z"]] for frame in strange])
    assert_array_equal(model.predict_proba(X, strange), model.predict_proba(X, SHARES))
    with pytest.raises(ValueError, match="may be that class or a position"):
        model.fit(X, 1 * (Y > 0), pred_features=[pd.Series(own, name=0) for own in CHANCES.T])


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_models_are_found_by_name(kind, stored):
    model = quick(kind)
    y, frame = target_for(model, Y), pd.DataFrame(target_for(model, P), columns=MODELS)
    expected = outputs(model.fit(X, y, pred_features=frame.to_numpy()), X, frame.to_numpy())
    moved = frame.iloc[:, [2, 0, 1]]
    series = [moved[name] for name in moved]
    queries = [
        moved,
        series,
        dict(moved.items()),
        moved.to_dict("records"),
        moved.add_suffix("_test"),
        [moved[[name]] for name in moved],
        pl.from_pandas(moved).get_columns(),
    ]
    for given in (frame, [frame[name] for name in frame]):
        model.fit(X, y, pred_features=given)
        for own in (model, stored(model)):
            for query in queries:
                assert_array_equal(answers(own, X, query), expected)
            assert_allclose(answers(own, X[:1], moved.iloc[0].to_dict()), expected[:1])
            with pytest.raises(ValueError, match="pred_X has the columns"):
                own.predict(X, [series[0].rename("other"), *series[1:]])
    model.fit(frame, y, as_predictions=True)
    assert_array_equal(outputs(model, moved), outputs(model, frame))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_fitted_base_models_are_found_by_name(kind, stored):
    model = quick(kind).set_output(transform="pandas")
    model.fit(X, target_for(model, Y))
    table, voters = model.oof_predictions_, model.X_l_
    for own in (model, stored(model)):
        for given in (table, model.transform(voters)):
            found = answers(own, voters, given.iloc[:, ::-1])
            assert_array_equal(found, answers(own, voters, given.to_numpy()))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_outputs_are_found_by_name(kind, stored):
    names, scales = ["water", "fat", "ash"], np.array([1, -10, 100])
    y, values = pd.DataFrame(Y[:, None] * scales, columns=names), P[:, :, None] * scales
    expected = quick(kind).fit(X, y.to_numpy(), pred_features=values).predict(X, values)
    forms = named_forms(values, names)
    for form in ("list", "model, label", "flat"):
        model = quick(kind).fit(X, y, pred_features=forms[form])
        for own in (model, stored(model)):
            for given in forms.values():
                assert_array_equal(own.predict(X, given), expected)
    found = []
    for later in (y, y[names[::-1]]):
        model = quick(kind).fit(X[:60], y[:60], X_l=X[60:], y_l=later[60:])
        found.append(model.partial_fit(X + 0.1, later).predict(X))
    assert_array_equal(*found)
    assert model.score(X, y[names[::-1]]) == model.score(X, y)


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize(
    "labels",
    [
        [0, 1],
        [1, 2],
        [False, True],
        ["no", "yes"],
        [1, 2, 3],
        [-1.0, 0.0, 5.0],
        ["1", "2", "x"],
        [2**60, 2**60 + 1],
        pd.date_range("2020", periods=3, unit="ns").to_numpy(),
    ],
)
def test_transform_gives_valid_base_predictions(kind, labels, stored):
    y = np.array(labels)[np.digitize(Y, [0, 1][: len(labels) - 1])]
    model = quick(kind).fit(X, y)
    for own in (model, stored(model)):
        # One row holds too few labels to show how they are numbered.
        for rows in (X, X[[Y.argmax()]], X[[Y.argmin()]]):
            found = own.predict_proba(rows, model.transform(rows))
            assert_allclose(found, model.predict_proba(rows), atol=1e-9)
