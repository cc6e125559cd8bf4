"""Pickles and model files, today's and those of earlier releases."""

import copy
import pickle
import pickletools
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import CLASSIFIERS, ESTIMATORS, MIX, outputs, problem, quick, scores, target_for
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler

import mixcobra

FIXTURES = Path(__file__).parents[1] / "fixtures"
X, Y, P = problem(80)


def fitted(kind, **settings):
    model = quick(kind, **settings)
    return model.fit(X, target_for(model, Y), sample_weight=1.0 + np.arange(80) % 3)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_copies_and_pickles_predict_identically(kind, tmp_path):
    model = fitted(kind)
    joblib.dump(model, tmp_path / "model")
    for twin in (
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        joblib.load(tmp_path / "model", mmap_mode="r"),
    ):
        assert_array_equal(outputs(twin, X), outputs(model, X))
        assert_array_equal(scores(twin), scores(model))
        assert_array_equal(twin.explain(X).weights, model.explain(X).weights)
        assert twin.held_out_errors_.equals(model.held_out_errors_)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_pickle_names_no_private_part_of_the_package(kind):
    frame = pd.DataFrame(X, columns=list("abc")).assign(town=["Ayr", "Ely"] * 40)
    model = kind(random_state=0)
    model.fit(frame, target_for(model, Y)).explain(frame)
    texts = [
        argument
        for _, argument, _ in pickletools.genops(pickle.dumps(model))
        if isinstance(argument, str)
    ]
    modules = {text for text in texts if text.startswith("mixcobra")}
    assert "mixcobra" in modules
    assert not [module for module in modules if "._" in module]


def test_a_newer_pickle_is_refused():
    state = fitted(MIX).__getstate__() | {"format": 2}
    with pytest.raises(ValueError, match="upgrade"):
        MIX().__setstate__(state)


def test_pickles_of_format_1_open_whole():
    records = pickle.loads((FIXTURES / "pickles_v1.pkl").read_bytes())
    assert {type(record["model"]) for record in records} == set(ESTIMATORS)
    for record in records:
        model, queries = record["model"], record["queries"]
        assert_allclose(outputs(model, *queries), record["outputs"], rtol=1e-9, atol=1e-12)
        assert_array_equal(scores(model), record["scores"])
        assert model.explain(queries[0], pred_X=queries[1]).weights.shape == (5, 10)
        assert model.held_out_errors_.loc["ensemble", "loss"] == pytest.approx(record["loss"])


def test_model_files_of_format_1_open_whole():
    for name in ("regressor_v1", "classifier_v1"):
        table = np.loadtxt(FIXTURES / f"{name}.csv", delimiter=",")
        model = mixcobra.load_model(FIXTURES / f"{name}.mixcobra")
        predict = model.predict if model.classes_ is None else model.predict_proba
        assert_allclose(
            predict(table[:, :3], table[:, 3:6]).reshape(5, -1), table[:, 6:], rtol=1e-12
        )
    assert list(model.classes_) == ["high", "low"]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in ESTIMATORS if kind is not mixcobra.LocalStackingRegressor),
        (
            MIX,
            {
                "one_parameter": True,
                "kernel": "triweight",
                "distance": "lp",
                "normalizer": "max_abs",
            },
        ),
        (MIX, {"loss": lambda truth, guess: abs(truth - guess).max(), "max_iter": 4}),
    ],
)
def test_a_model_file_predicts_as_the_estimator_does(kind, settings, tmp_path):
    model = fitted(kind, **settings)
    mixcobra.save_model(model, tmp_path / "model")
    stored = pickle.loads(pickle.dumps(mixcobra.load_model(tmp_path / "model")))
    queries = model.X_l_ + 0.1, model.pred_l_
    assert_array_equal(stored.predict(*queries), model.predict(*queries))
    if kind in CLASSIFIERS:
        assert_array_equal(stored.predict_proba(*queries), model.predict_proba(*queries))


@pytest.mark.parametrize("names", [("no", "sí"), (False, True), (-4, 9), (1.0, 3.0)])
def test_a_model_file_keeps_labels_and_column_names(names, tmp_path):
    labels, frame = np.array(names)[1 * (Y > 0)], pd.DataFrame(X, columns=list("abc"))
    model = quick(mixcobra.MixCOBRAClassifier).fit(frame, labels)
    mixcobra.save_model(model, str(tmp_path / "model"))
    stored = mixcobra.load_model(tmp_path / "model")
    assert stored.classes_.dtype == labels.dtype
    assert_array_equal(stored.predict(model.X_l_, model.pred_l_), model.predict(model.X_l_))
    with pytest.raises(ValueError, match="X has the columns"):
        stored.predict(model.X_l_[list("cba")], model.pred_l_)


@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        (mixcobra.LocalStackingRegressor, {}, "not a weighted mean"),
        (MIX, {"kernel": np.negative, "max_iter": 2}, "written in Python"),
        (MIX, {"normalizer": StandardScaler()}, "normalizer"),
        (mixcobra.CombinedClassifier, {"distance": "euclidean"}, "predicted labels"),
    ],
)
def test_what_the_file_cannot_express_is_refused_and_nothing_is_lost(
    kind, settings, reason, tmp_path
):
    (tmp_path / "model").write_text("precious")
    with pytest.raises(ValueError, match=reason):
        mixcobra.save_model(fitted(kind, **settings), tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_bad_files_get_clear_errors(tmp_path):
    whole, path = (FIXTURES / "regressor_v1.mixcobra").read_bytes(), tmp_path / "model"
    with pytest.raises(FileNotFoundError):
        mixcobra.load_model(path)
    cases = {
        whole[:-1]: "truncated",
        b"a,b\n1,2\n": "magic",
        whole[:-9] + b"?" + whole[-8:]: "altered",
        whole[:8] + b"\2" + whole[9:]: "upgrade",
    }
    for contents, message in cases.items():
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            mixcobra.load_model(path)
