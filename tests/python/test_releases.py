"""What earlier releases stored still opens, whole. The fixtures must never change."""

import io
import lzma
import pickle
from pathlib import Path

import msgpack
import numpy as np
import pandas as pd
import pytest
from helpers import ESTIMATORS, STACKS, all_answers, outputs, scores, untidy_frame
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import mean_pinball_loss

import mixcobra

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Their base models come from one version of scikit-learn, which another may warn about.
pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning",
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
    "ignore:the base model gaussian_nb is not stored",
)


@pytest.fixture(scope="module")
def release_1():
    """Written by 0.1.0: each estimator on arrays and frames, with and without base models."""
    return pickle.loads(lzma.decompress((FIXTURES / "release_v1.pkl.xz").read_bytes()))


def test_pickles_of_format_1_with_weights_and_groups_open_whole():
    records = pickle.loads((FIXTURES / "pickles_v1.pkl").read_bytes())
    assert len({type(record["model"]) for record in records}) == 6
    for record in records:
        model, queries = record["model"], record["queries"]
        assert_allclose(outputs(model, *queries), record["outputs"], rtol=1e-9, atol=1e-12)
        assert_array_equal(scores(model), record["scores"])
        assert model.held_out_errors_.loc["ensemble", "loss"] == pytest.approx(record["loss"])


@pytest.mark.parametrize("number", range(41))
def test_each_estimator_of_release_1_opens_whole_and_is_stored_again(number, release_1, tmp_path):
    record = release_1["estimators"][number]
    first, (X, P) = mixcobra.load_pickle(io.BytesIO(record["pickle"])), record["queries"]
    for model in (first, pickle.loads(pickle.dumps(first))):
        assert_allclose(outputs(model, X, P), record["outputs"], rtol=1e-9, atol=1e-12)
        assert_array_equal(scores(model), record["scores"])
        assert_allclose(model.explain(X, 3, P).weights, record["neighbors"], atol=1e-9)
        for column, errors in record["errors"].items():
            # A stack pools its held-out rows, where it took the mean over unequal folds.
            slack = 0.02 if record["name"].endswith("crossed") else 1e-9
            assert model.held_out_errors_[column].to_dict() == pytest.approx(errors, rel=slack)
        for name, value in record["attributes"].items():
            found = getattr(model, "linear_weights_" if name == "coef_" else name)
            if name == "column_weights_":
                assert np.sum(found**2) == pytest.approx(np.sum(value**2))
            elif np.asarray(value).dtype.kind == "f":
                assert_allclose(found, value, rtol=1e-9, atol=1e-9, err_msg=name)
            else:
                assert_array_equal(found, value, err_msg=name)
    assert clone(first).get_params().keys() == first.get_params().keys()
    if "own normalizer" not in record["name"]:
        mixcobra.save_model(first, tmp_path / "model")
        queries = first.X_l_, first.pred_l_
        stored = mixcobra.load_model(tmp_path / "model")
        assert_array_equal(stored.predict(*queries), first.predict(*queries))


def test_files_and_stored_models_of_release_1_open_and_gain_intervals(release_1, tmp_path):
    records = [record for record in release_1["estimators"] if record["file"]]
    assert len(records) == 26
    for record in records:
        (tmp_path / "model").write_bytes(record["file"])
        X, P = record["file_queries"]
        for model in (mixcobra.load_model(tmp_path / "model"), pickle.loads(record["stored"])):
            classifies = model.classes_ is not None
            found = (model.predict_proba if classifies else model.predict)(X, P)
            assert_allclose(
                found, record["file_outputs"], rtol=1e-9, atol=1e-12, err_msg=record["name"]
            )
            assert np.isfinite(
                (model.predict_set if classifies else model.predict_interval)(X, 0.5, P)
            ).all()


def test_the_encoder_and_unfitted_estimators_of_release_1_open(release_1):
    record = release_1["encoder"]
    assert_allclose(
        pickle.loads(record["pickle"]).transform(record["frame"]), record["encoded"], rtol=1e-12
    )
    for model in map(pickle.loads, release_1["unfitted"]):
        assert model.get_params() == type(model)().get_params()


def test_model_files_of_format_1_open_whole():
    for name in ("regressor_v1", "classifier_v1"):
        table = np.loadtxt(FIXTURES / f"{name}.csv", delimiter=",")
        model = mixcobra.load_model(FIXTURES / f"{name}.mixcobra")
        predict = model.predict if model.classes_ is None else model.predict_proba
        assert_allclose(
            predict(table[:, :3], table[:, 3:6]).reshape(5, -1), table[:, 6:], rtol=1e-12
        )
    assert list(model.classes_) == ["high", "low"]


def written(part):
    """What make.py wrote with each format from 2 on."""
    paths = sorted(FIXTURES.glob(f"{part}_v[2-9].pkl.xz"))
    assert paths
    return [pickle.loads(lzma.decompress(path.read_bytes())) for path in paths]


def sections(contents):
    """Those of the first output, in a file of format 3 or later."""
    return msgpack.unpackb(contents[24:])["outputs"][0] if contents[8] >= 3 else {}


def test_the_current_format_has_fixtures(tmp_path):
    mixcobra.save_model(mixcobra.load_model(FIXTURES / "vote_v2.mixcobra"), tmp_path / "model")
    version = (tmp_path / "model").read_bytes()[8]
    assert mixcobra.GradientCOBRA().__getstate__()["format"] == version
    for part in ("release", "streams", "variants", "converted"):
        assert (FIXTURES / f"{part}_v{version}.pkl.xz").exists(), "run tests/fixtures/make.py"


def named(part):
    """The records of `written`, as a test's parameters."""
    return [
        pytest.param(record, id=f"{name}, format {version}")
        for version, records in enumerate(written(part), 2)
        for name, record in records.items()
    ]


def opened(record):
    """The estimator, and its file where the record has one."""
    files = [mixcobra.StoredModel(record["file"])] if record["file"] else []
    return [pickle.loads(record["pickle"]), *files]


@pytest.fixture(scope="module")
def releases():
    return written("release")


def test_default_base_models_read_a_frame_as_they_did(releases):
    for release in releases:
        assert len(release["pools"]) == 3
        for record in release["pools"]:
            first = mixcobra.load_pickle(io.BytesIO(record["pickle"]))
            for model in (first, pickle.loads(pickle.dumps(first))):
                found = model.transform(untidy_frame()[75:])
                assert_allclose(found, record["transformed"], rtol=1e-6, atol=1e-9)


def test_pickles_and_files_answer_as_they_did(releases):
    """The calibrator and the online state are rebuilt, so what rests on them may move."""
    X, exact = untidy_frame()[75:], 0
    records = [record for release in releases for record in release["combiners"]]
    assert {type(pickle.loads(record["pickle"])) for record in records} == set(ESTIMATORS)
    for record in records:
        estimator, stored = opened(record)
        grown_stack = type(estimator) in STACKS and estimator.n_samples_seen_ > 72
        online = grown_stack or getattr(estimator, "half_life", None) is not None
        exact += not online
        for model in (estimator, stored):
            found = all_answers(model, X, record["P"])
            for name in ("interval", "set", "novelty", "predict", "proba"):
                if name in record["answers"]:
                    assert found[name].shape == record["answers"][name].shape
                    assert found[name].dtype.kind != "f" or np.isfinite(found[name]).all()
            for name in () if online else record["answers"].keys() - {"interval", "set", "novelty"}:
                expected = record["answers"][name]
                if expected.dtype.kind == "f":
                    assert_allclose(found[name], expected, rtol=1e-9, atol=1e-12, err_msg=name)
                else:
                    assert_array_equal(found[name], expected, err_msg=name)
    assert exact == 18 * len(releases)


def test_a_stack_of_format_1_that_was_stored_again_predicts_as_it_first_did():
    records = [record for records in written("converted") for record in records]
    assert records
    for record in records:
        found = pickle.loads(record["model"]).predict(*record["queries"])
        assert_allclose(found, record["outputs"], rtol=1e-9, atol=1e-12)


def forecasts(model, X, P):
    return (model.predict if getattr(model, "classes_", None) is None else model.predict_proba)(
        X, P
    )


def replayed(model, record):
    """What the model says of each later row of its record, before it learns that row."""
    rows = pd.DataFrame(record["X"]), record["y"], record["P"]
    replay = model.replay(*rows, sample_weight=record["weights"])
    assert model.n_samples_seen_ == record["seen"] + len(record["y"])
    return replay.predictions if replay.probabilities is None else replay.probabilities


@pytest.mark.parametrize("record", named("variants"))
def test_every_kind_of_part_predicts_as_it_did_and_a_vote_learns_as_it_did(record):
    models = opened(record)
    learns_by_appending = type(models[0]) not in STACKS
    for model in models:
        found = forecasts(model, pd.DataFrame(record["X"]), record["P"])
        assert_allclose(found, record["answers"], rtol=1e-9, atol=1e-12)
        if learns_by_appending:
            assert_allclose(replayed(model, record), record["replayed"], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("record", named("streams"))
def test_a_stream_opens_whole_forecasts_about_as_well_and_goes_on_learning(record, tmp_path):
    estimator, stored = opened(record)
    X, y, P = pd.DataFrame(record["X"]), record["y"], record["P"]
    assert estimator.get_params().items() >= record["settings"].items()
    assert stored.input_names_ == list(estimator.feature_names_in_) == list(X)
    assert stored.model_names_ == list(estimator.held_out_errors_.index.unique(-1)[:3])

    def error(answers):
        if y.dtype.kind == "U":
            return np.linalg.norm(answers - (y[:, None] == estimator.classes_))
        tau = record["settings"].get("loss_params", {}).get("tau")
        return (
            np.linalg.norm(y - answers) if tau is None else mean_pinball_loss(y, answers, alpha=tau)
        )

    mixcobra.save_model(estimator, tmp_path / "model")
    then, now = (sections(file) for file in (record["file"], (tmp_path / "model").read_bytes()))
    is_rebuilt = not then or then["online"][0] != now["online"][0]
    for model in (estimator, stored):
        assert model.n_samples_seen_ == record["seen"]
        before = forecasts(model, X, P)
        if not is_rebuilt:
            assert_allclose(before, record["answers"], rtol=1e-9, atol=1e-12)
        assert error(before) <= 1.1 * error(record["answers"])
        # Against what that release forecast as it learned the same rows.
        learned = replayed(model, record)
        assert error(learned) <= 1.1 * error(record["replayed"])
        assert not np.allclose(learned, before)
