"""A model file holds its base models, and the estimator predicts through the same code."""

import io
import pickle
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor
from zlib import crc32

import msgpack
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import ESTIMATORS, STACKS, all_answers, outputs, problem, target_for, untidy_frame
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor

import mixcobra
from mixcobra import LocalStackingRegressor, load_model, save_model
from mixcobra._data.columns import learn_and_read, read_columns

X, Y, P = problem(120)


class Counted(Ridge):
    """Rust has no counterpart of a subclass."""

    calls = 0

    def predict(self, X):
        self.calls += 1
        return super().predict(X)


class Useless(Counted):
    def predict(self, X):
        return -super().predict(X) + np.cos(1e3 * np.asarray(X)[:, 2])


def stored(model, folder, **settings):
    save_model(model, folder / "model", **settings)
    return load_model(folder / "model")


@pytest.mark.filterwarnings("error:the base model")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_default_pool_is_served_from_the_raw_row(kind, tmp_path):
    frame, model = untidy_frame(), kind(random_state=0)
    model.fit(frame, target_for(model, problem(80)[1]))
    queries = frame[:20].assign(a=frame["a"] + 0.1, town=frame["town"].replace("Ely", "Rye"))
    served = stored(model, tmp_path)
    assert served.stored_models_ == served.used_models_
    assert_equal(all_answers(served, queries, None), all_answers(model, queries, None))
    assert_array_equal(outputs(model, queries[3:4]), outputs(model, queries)[3:4])
    # The originals agree, and so does a pickle of either form.
    originals = model._engine().pool.predict(queries, 1)
    columns = model._engine().shown_columns()
    assert_allclose(model.transform(queries), originals[:, columns], rtol=1e-7, atol=1e-7)
    for twin in pickle.loads(pickle.dumps([model, served])):
        assert_array_equal(twin.predict(queries), model.predict(queries))
    served.partial_fit(queries, model.predict(queries))
    assert stored(served, tmp_path).stored_models_ == served.stored_models_


def test_a_model_that_cannot_be_stored_is_named_and_passed(tmp_path):
    pool = [("own", Counted()), ("tree", DecisionTreeRegressor(max_depth=3))]
    model = mixcobra.MixCOBRARegressor(pool, max_iter=20, random_state=0).fit(X, Y)
    with pytest.warns(UserWarning, match="the base model own is not stored.*Counted"):
        served = stored(model, tmp_path)
    assert (served.used_models_, served.stored_models_) == (["own", "tree"], ["tree"])
    with pytest.raises(ValueError, match="no base models for own: pass their predictions"):
        served.predict(X)
    own = model.named_estimators_["own"].predict(X)
    for given_predictions in ({"own": own}, pd.DataFrame({"own": own}), model.transform(X)):
        assert_array_equal(served.predict(X, given_predictions), model.predict(X))


@pytest.mark.filterwarnings("error:the base model")
def test_an_unused_model_is_neither_run_nor_stored(tmp_path):
    pool = [("useless", Useless()), ("forest", RandomForestRegressor(5))]
    model = LocalStackingRegressor(pool, max_models=1, random_state=0).fit(X, Y)
    useless, served = model.named_estimators_["useless"], stored(model, tmp_path)
    assert model.used_models_ == served.stored_models_ == ["forest"]
    assert_equal(all_answers(served, X[:9], None), all_answers(model, X[:9], None))
    model.partial_fit(X[:3] + 1, Y[:3])
    assert useless.calls == 0
    assert_array_equal(model.transform(X)[:, 0], useless.predict(X))


@pytest.mark.parametrize("kind", STACKS)
def test_a_file_without_its_unused_models_answers_alone(kind, tmp_path):
    model = kind(max_models=1, random_state=0)
    served = stored(model.fit(X, target_for(model, Y)), tmp_path)
    assert served.stored_models_ == served.used_models_ == model.used_models_
    assert_equal(all_answers(served, X[:9], None), all_answers(model, X[:9], None))


def test_the_default_pool_for_counts_answers_for_a_wild_input():
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0]))
    model = LocalStackingRegressor(loss="poisson", random_state=0).fit(X, counts)
    assert model.transform([[1e3, 0, 0], [30, 0, 0]]).max() < 100 * counts.max()


@pytest.mark.parametrize("as_predictions", [False, True])
@pytest.mark.parametrize("kind", STACKS)
def test_named_predictions_may_leave_out_unused_models(kind, as_predictions, tmp_path):
    model = kind(max_models=2, random_state=0)
    y = Y > 0 if kind is not LocalStackingRegressor else Y
    named = pd.DataFrame(1 / (1 + np.exp(-P)), columns=["a", "b", "c"])
    if as_predictions:
        model.fit(named, y, as_predictions=True)
    else:
        model.fit(X, y, pred_features=named)
    for either in (model, stored(model, tmp_path)):

        def predict(given, either=either):
            return either.predict(given) if as_predictions else either.predict(X, given)

        assert_array_equal(predict(named[model.used_models_[::-1]]), predict(named))
        with pytest.raises(ValueError, match=f"no base models for {model.used_models_[0]}"):
            predict(named.drop(columns=model.used_models_[0]))


def test_what_the_crate_refuses_gets_the_library_s_error_or_names_the_model(tmp_path):
    model = mixcobra.GradientCOBRA([("line", Ridge())], max_iter=20).fit(X, Y)
    gap = np.array([[0.0, np.nan, 1.0]])
    with pytest.raises(ValueError, match="line failed to predict: Input X contains NaN"):
        model.predict(gap)
    with pytest.raises(ValueError, match="line failed to predict: it takes no gaps"):
        stored(model, tmp_path).predict(gap)
    assert_allclose(model.predict(sparse.csr_array(X)), model.predict(X))


@pytest.mark.parametrize("rows", [300, 4500])
@pytest.mark.parametrize("kind", [*STACKS, mixcobra.MixCOBRARegressor])
def test_without_its_rows_a_file_gives_the_same_answers(kind, rows, tmp_path):
    inputs, y, predictions = problem(rows)
    inputs[:, 2] = inputs[:, 1] + inputs[:, 2] / 9
    inputs[::50, 0] = np.nan
    model = kind(random_state=0, **{} if kind in STACKS else {"max_iter": 5})
    if kind is mixcobra.LocalStackingClassifier:
        y, predictions = y > 0, 1 / (1 + np.exp(-predictions))
    model.fit(inputs, y, pred_features=predictions)
    whole, size = stored(model, tmp_path), (tmp_path / "model").stat().st_size
    light = stored(model, tmp_path, keep_rows=False)
    assert (tmp_path / "model").stat().st_size < size
    assert light.n_samples_seen_ == rows

    # Gaps in the inputs and in the predictions, and inputs that contradict each other.
    queries, given_predictions = inputs[:30].copy(), predictions[:30].copy()
    queries[1, 1], queries[2, 2], given_predictions[3:6] = np.nan, -queries[2, 1] + 3, np.nan
    given_predictions[[3, 4, 5], [0, 1, 2]] = predictions[3, 0]
    expected, found = (all_answers(own, queries, given_predictions) for own in (whole, light))
    for name in ("index", "weights", "targets"):
        assert (expected.pop(name).shape, found.pop(name).shape) == ((30, 3), (30, 0))
    assert np.isnan(found["effective_neighbors"]).all()
    assert_equal(found, expected | {"effective_neighbors": found["effective_neighbors"]})
    with pytest.raises(ValueError, match="keep_rows=False"):
        light.partial_fit(inputs[:1], y[:1], predictions[:1])


def test_a_first_prediction_from_several_threads_leaves_the_warning_filters_alone():
    pickled = pickle.dumps(mixcobra.GradientCOBRA(max_iter=9, random_state=0).fit(X, Y))
    expected, before = pickle.loads(pickled).predict(X), list(warnings.filters)
    with ThreadPoolExecutor(4) as threads:
        assert_array_equal(
            list(threads.map(pickle.loads(pickled).predict, [X] * 4)), [expected] * 4
        )
    assert warnings.filters == before


def test_overlapping_cells_store_each_point_once_and_are_checked(tmp_path):
    inputs, y, predictions = problem(2500)
    model = LocalStackingRegressor(random_state=0).fit(inputs, y, pred_features=predictions)
    served, contents = stored(model, tmp_path), (tmp_path / "model").read_bytes()
    assert_array_equal(served.predict(X, P), model.predict(X, P))
    payload = msgpack.unpackb(contents[24:])
    stack = payload["outputs"][0]["predictor"][1]["combiner"]["Stack"]
    shared = stack["learners"]["process"]["cells"]
    assert shared["points"]["rows"] == 2500 < sum(len(own["rows"]) / 4 for own in shared["cells"])
    for rows, reason in ([2500], "among the points"), ([0] * 30_000, "at most 8 each"):
        shared["cells"][0]["rows"] = rows
        body = msgpack.packb(payload)
        with pytest.raises(ValueError, match=reason):
            mixcobra.StoredModel(contents[:12] + struct.pack("<QI", len(body), crc32(body)) + body)


def test_a_stream_keeps_its_rows(tmp_path):
    model = LocalStackingRegressor(half_life=30).fit(X, Y, pred_features=P)
    with pytest.raises(ValueError, match="in time order"):
        save_model(model, tmp_path / "model", keep_rows=False)
    assert not list(tmp_path.iterdir())


@given(st.lists(st.integers(0, 79), min_size=1, max_size=16), st.integers(0, 3))
def test_a_few_rows_are_read_as_many_are(rows, form):
    frame = untidy_frame().assign(
        flag=np.arange(80) % 3 == 0,
        single=np.arange(80, dtype=np.float32) / 7,
        large=2**60 + np.arange(80),
        code=(np.arange(80) % 7).astype(str),
    )
    columns = learn_and_read(frame)[0]
    frame["town"] = frame["town"].where(np.arange(80) % 5 > 0, " ely").replace("Ayr", "Rye")
    convert = [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas, pa.table][form]
    frame = frame.reset_index(drop=True)
    expected = read_columns(convert(frame), columns)[rows]
    assert_array_equal(
        read_columns(convert(frame.iloc[rows].reset_index(drop=True)), columns), expected
    )


def test_load_pickle_keeps_a_tree_class_that_is_a_value():
    kinds = [DecisionTreeRegressor, RandomForestRegressor]
    assert mixcobra.load_pickle(io.BytesIO(pickle.dumps(kinds))) == kinds
