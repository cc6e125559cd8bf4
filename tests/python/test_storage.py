"""Pickles and model files. `test_releases` opens those of earlier releases."""

import copy
import errno
import os
import pickle
import pickletools
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from helpers import (
    ESTIMATORS,
    MIX,
    REGRESSORS,
    all_answers,
    outputs,
    problem,
    quick,
    scores,
    target_for,
    untidy_frame,
)
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import Lasso, Ridge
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
    state = fitted(MIX).__getstate__() | {"format": 4}
    with pytest.raises(ValueError, match="upgrade"):
        MIX().__setstate__(state)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, {}) for kind in ESTIMATORS),
        (mixcobra.CombinedClassifier, {"distance": "euclidean"}),
        (MIX, {"loss": "quantile", "loss_params": {"tau": 0.8}}),
        (mixcobra.LocalStackingRegressor, {"bounds": (-1, None)}),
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
def test_a_model_file_answers_as_the_estimator_does(kind, settings, tmp_path):
    frame, model = untidy_frame(), quick(kind, **settings)
    model.fit(frame, target_for(model, Y), sample_weight=1.0 + np.arange(80) % 3)
    mixcobra.save_model(model, tmp_path / "model")
    stored = pickle.loads(pickle.dumps(mixcobra.load_model(tmp_path / "model")))
    queries = model.X_l_.assign(town=model.X_l_["town"].str.upper()), model.pred_l_[::-1]
    assert_equal(all_answers(stored, *queries), all_answers(model, *queries))
    if "gaussian_nb" in stored.used_models_:
        with pytest.raises(ValueError, match="gaussian_nb: pass their predictions as pred_X"):
            stored.predict(frame)
    else:
        assert_equal(all_answers(stored, frame, None), all_answers(model, frame, None))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_several_outputs_are_each_fitted_as_if_alone_and_stored(kind, tmp_path):
    targets, given = np.c_[Y, 5 - 9 * Y**2], np.stack([P, 5 - 9 * P**2], axis=2)
    model = quick(kind).fit(X, targets, pred_features=given)
    mixcobra.save_model(model, tmp_path / "model")
    for twin in (model, mixcobra.load_model(tmp_path / "model")):
        predicted, bounds = twin.predict(X, given), twin.predict_interval(X, 0.8, given)
        assert bounds.shape == (80, 2, 2)
        for output in range(2):
            own = given[:, :, output]
            alone = quick(kind).fit(X, targets[:, output], pred_features=own)
            assert_allclose(predicted[:, output], alone.predict(X, own))
            assert_allclose(bounds[:, output], alone.predict_interval(X, 0.8, own))
    assert model.held_out_errors_.shape == (8, 3)
    assert quick(kind).fit(X, targets).predict(X[:3]).shape == (3, 2)


def test_a_stored_model_takes_what_its_estimator_took(tmp_path):
    model = quick().fit(P, Y, as_predictions=True)
    mixcobra.save_model(model, tmp_path / "model")
    stored = mixcobra.load_model(tmp_path / "model")
    assert_array_equal(stored.predict(P), model.predict(P))
    assert_array_equal(stored.predict(P.tolist(), alpha=3), model.predict(P, alpha=3))
    assert_array_equal(stored.predict(None, np.asfortranarray(P)), model.predict(P))


@pytest.mark.parametrize("kind", [MIX, mixcobra.LocalStackingClassifier])
def test_skops_round_trips_a_model_of_a_frame(kind):
    frame, model = untidy_frame(), quick(kind)
    frame["sold"] = frame["sold"].dt.tz_localize("Asia/Tokyo")
    frame = frame.set_axis(frame["sold"])
    contents = skops.io.dumps(model.fit(frame, target_for(model, Y)))
    twin = skops.io.loads(contents, trusted=skops.io.get_untrusted_types(data=contents))
    assert_array_equal(outputs(twin, frame), outputs(model, frame))
    assert_array_equal(twin.explain(frame).index, model.explain(frame).index)
    pd.testing.assert_frame_equal(twin.X_l_, model.X_l_)


def test_skops_round_trips_a_model_whose_weights_were_routed():
    nested = VotingRegressor([("ridge", Ridge()), ("lasso", Lasso(0.1))])
    model = quick(estimators=[nested]).fit(X, Y, sample_weight=1.0 + np.arange(len(Y)) % 3)
    contents = skops.io.dumps(model)
    twin = skops.io.loads(contents, trusted=skops.io.get_untrusted_types(data=contents))
    assert_array_equal(twin.predict(X), model.predict(X))


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links and modes")
@pytest.mark.parametrize("exists", [True, False])
def test_saving_onto_a_link_replaces_its_target_and_keeps_the_mode(exists, tmp_path):
    link, target = tmp_path / "link", tmp_path / "target"
    link.symlink_to("target")
    if exists:
        target.touch(0o640)
    mixcobra.save_model(fitted(MIX), link)
    assert link.is_symlink()
    assert target.read_bytes().startswith(b"MIXCOBRA")
    assert target.stat().st_mode & 0o111 == 0
    assert not exists or target.stat().st_mode & 0o777 == 0o640


@pytest.mark.skipif(sys.platform == "win32", reason="needs pipes and symbolic links")
@pytest.mark.parametrize("name", ["pipe", "folder", "link"])
def test_saving_onto_anything_but_a_regular_file_is_refused(name, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    (tmp_path / "link").symlink_to("pipe")
    with pytest.raises(OSError, match="not a regular file"):
        mixcobra.save_model(fitted(MIX), tmp_path / name)
    assert (tmp_path / "link").is_fifo()
    assert len(list(tmp_path.rglob("*"))) == 3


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
        (MIX, {"kernel": np.negative, "max_iter": 2}, "written in Python"),
        (MIX, {"normalizer": StandardScaler()}, "normalizer"),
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
    with pytest.raises(FileNotFoundError) as caught:
        mixcobra.load_model(path)
    assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, str(path))
    cases = {
        whole[:-1]: "truncated",
        b"a,b\n1,2\n": "magic",
        whole[:-9] + b"?" + whole[-8:]: "altered",
        whole[:8] + b"\4" + whole[9:]: "upgrade",
    }
    for contents, message in cases.items():
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            mixcobra.load_model(path)


def test_a_stored_model_refuses_scores_in_place_of_probabilities(tmp_path):
    model = fitted(mixcobra.LocalStackingClassifier)
    mixcobra.save_model(model, tmp_path / "model")
    with pytest.raises(ValueError, match="probabilities from 0 to 1"):
        mixcobra.load_model(tmp_path / "model").predict(X, model.pred_l_ * 7)
