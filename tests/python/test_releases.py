"""What earlier releases stored still opens, whole. The fixtures must never change."""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import ESTIMATORS, all_answers, outputs, scores, untidy_frame
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import mixcobra

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Their base models come from one version of scikit-learn, which another may warn about.
pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore::sklearn.exceptions.InconsistentVersionWarning"
)


@pytest.fixture(scope="module")
def release_1():
    """Written by 0.1.0: each estimator on arrays and frames, with and without base models."""
    pytest.importorskip("pandas", minversion="3")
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
    first, (X, P) = pickle.loads(record["pickle"]), record["queries"]
    for model in (first, pickle.loads(pickle.dumps(first))):
        assert_allclose(outputs(model, X, P), record["outputs"], rtol=1e-9, atol=1e-12)
        assert_array_equal(scores(model), record["scores"])
        assert_allclose(model.explain(X, 3, P).weights, record["neighbors"], atol=1e-9)
        for column, errors in record["errors"].items():
            # A stack pools its held-out rows, where it took the mean over unequal folds.
            slack = 0.02 if record["name"].endswith("crossed") else 1e-9
            assert model.held_out_errors_[column].to_dict() == pytest.approx(errors, rel=slack)
        for name, value in record["attributes"].items():
            found = getattr(model, name)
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


@pytest.fixture(scope="module")
def release_2():
    """Written by make.py."""
    return pickle.loads(lzma.decompress((FIXTURES / "release_v2.pkl.xz").read_bytes()))


def test_default_base_models_of_format_2_read_a_frame_as_they_did(release_2):
    pytest.importorskip("sklearn", minversion="1.8")
    assert len(release_2["pools"]) == 3
    for record in release_2["pools"]:
        found = pickle.loads(record["pickle"]).transform(untidy_frame()[75:])
        assert_allclose(found, record["transformed"], rtol=1e-6, atol=1e-9)


def test_pickles_and_files_of_format_2_answer_as_they_did_and_go_on_learning(release_2):
    records, X = release_2["combiners"], untidy_frame()[75:]
    assert {type(pickle.loads(record["pickle"])) for record in records} == set(ESTIMATORS)
    for record in records:
        models = pickle.loads(record["pickle"]), mixcobra.StoredModel(record["file"])
        for model in models:
            found = all_answers(model, X, record["P"])
            for name, expected in record["answers"].items():
                if expected.dtype.kind == "f":
                    assert_allclose(found[name], expected, rtol=1e-9, atol=1e-12, err_msg=name)
                else:
                    assert_array_equal(found[name], expected, err_msg=name)
            model.partial_fit(X, record["y"], record["P"])
        assert_array_equal(*(model.predict(X, record["P"]) for model in models))
