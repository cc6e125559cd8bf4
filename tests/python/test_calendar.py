"""A timestamp counts as its hour, weekday and month added by hand would."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cases import STACK, rmse, small_defaults
from helpers import ESTIMATORS, MIX, outputs, quick, target_for
from numpy.testing import assert_allclose, assert_array_equal

import mixcobra
from mixcobra import TableEncoder

RANDOM = np.random.default_rng(0)
TIMES = pd.Timestamp("2019-01-01") + pd.to_timedelta(RANDOM.integers(0, 1_300_000, 600), "min")


def fields(times):
    return np.c_[times.hour, times.day_of_week, times.month]


def encoded(table):
    return pickle.loads(pickle.dumps(TableEncoder().fit(table))).transform(table)


def test_the_fields_are_those_of_pandas_on_each_side_of_every_midnight():
    days = pd.date_range("1680-01-01", "2260-01-01")
    for times in (
        days + pd.to_timedelta(np.arange(len(days)) % 24, "h"),
        days - pd.Timedelta("1ms"),
    ):
        found = encoded(pd.DataFrame({"t": times}))
        assert_array_equal(found[:, -2:], fields(times)[:, 1:])
        assert found.shape[1] == 3 or (found[:, 1] == times.hour).all()


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Asia/Kolkata", "UTC"])
def test_the_fields_are_local(zone):
    times = pd.date_range("1968", "1971", freq="30min", tz="UTC").append(
        pd.date_range("2036-12", "2039", freq="30min", tz="UTC")
    )
    frame = pd.DataFrame({"t": times.tz_convert(zone)})
    assert_array_equal(encoded(frame)[:, 1:], fields(times.tz_convert(zone)))
    few, table = frame[:20_000:50], pa.Table.from_pandas(frame[:20_000:50])
    backed = table.to_pandas(types_mapper=pd.ArrowDtype)
    for other in (table, pl.from_arrow(table), backed, few.astype(object)):
        assert_array_equal(encoded(other), encoded(few))


def test_a_date_is_no_offset():
    for spelling in (" %Y-%m-%d %H:%M", "%Y%m%d-%H%M", "%H:%M %Y-%m-%d"):
        texts = pd.DataFrame({"t": TIMES.strftime(spelling)})
        assert_array_equal(encoded(texts)[:, 1:], fields(TIMES))


def test_the_zone_of_fit_holds_and_a_query_must_have_one():
    local = TIMES.tz_localize("Asia/Kolkata")
    for column in (local, local.astype(str), local.strftime("%d %b %Y %I:%M %p %z")):
        encoder = TableEncoder().fit(pd.DataFrame({"t": column}))
        for query in (column, local.tz_convert("UTC"), local.tz_convert("UTC").astype(str)):
            assert_array_equal(encoder.transform(pd.DataFrame({"t": query}))[:, 1:], fields(TIMES))
        for query in (TIMES, TIMES.astype(str)):
            with pytest.raises(ValueError, match="column 't' of X holds dates without a time zone"):
                encoder.transform(pd.DataFrame({"t": query}))


@pytest.mark.parametrize(
    ("frequency", "periods", "expected"),
    [
        ("min", 600, []),
        ("h", 100, ["t_hour"]),
        ("h", 200, ["t_hour", "t_weekday"]),
        ("B", 300, ["t_weekday", "t_month"]),
        ("W", 60, ["t_month"]),
        ("MS", 30, ["t_month"]),
        ("ME", 30, ["t_month"]),
        ("YS", 30, []),
    ],
)
def test_a_field_is_added_once_it_varies_and_repeats(frequency, periods, expected):
    frame = pd.DataFrame({"t": pd.date_range("2020", periods=periods, freq=frequency)})
    encoder = TableEncoder().fit(frame)
    assert encoder.get_feature_names_out().tolist() == ["t", *expected]
    assert_allclose(encoder.transform(frame[:1].shift())[0], encoder.transform(frame).mean(axis=0))


def problem():
    x = np.random.default_rng(1).normal(size=600)
    signal = x + 2 * np.sin(2 * np.pi * TIMES.hour / 24) + 2 * (TIMES.day_of_week >= 5)
    X = pd.DataFrame({"x": x, "t": TIMES})
    return X, np.asarray(signal) + 0.3 * np.random.default_rng(2).normal(size=600)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_default_models_predict_as_with_the_fields_added_by_hand(kind):
    (X, y), model = problem(), small_defaults(kind, cross_fit=2)
    y, by_hand = target_for(model, y), TableEncoder().fit_transform(X)
    assert_array_equal(by_hand[:, 2:], fields(TIMES))
    assert model.fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.65
    found = outputs(model, X[400:])
    assert_allclose(found, outputs(model.fit(by_hand[:400], y[:400]), by_hand[400:]), atol=1e-6)


@pytest.mark.parametrize("kind", [MIX, STACK])
def test_the_blend_corrects_models_that_ignore_the_time(kind, tmp_path):
    X, y = problem()
    P = X[["x"]].to_numpy() + y.mean() + 0.2 * np.random.default_rng(3).normal(size=(600, 2))
    model = quick(kind).fit(X[:400], y[:400], pred_features=P[:400])
    assert rmse(model.predict(X[400:], P[400:]), y[400:]) < 0.7 * rmse(P.mean(axis=1), y)
    mixcobra.save_model(model, tmp_path / "model")
    assert_array_equal(mixcobra.load_model(tmp_path / "model").predict(X, P), model.predict(X, P))


NEWEST_FIRST = pd.date_range("2020", periods=60)[::-1]


@pytest.mark.parametrize(
    "index",
    [
        NEWEST_FIRST.date,
        NEWEST_FIRST.strftime("%d/%m/%Y"),
        NEWEST_FIRST.to_period("D"),
        NEWEST_FIRST.astype("timestamp[us][pyarrow]"),
    ],
)
def test_an_index_of_dates_in_any_form_must_be_oldest_first(index):
    y = np.sin(np.arange(60.0))
    P = pd.DataFrame({"a": y + 0.1, "b": 0.9 * y}, index)
    for given in (P, dict(P.items())):
        with pytest.raises(ValueError, match="newest first"):
            STACK(half_life="auto").fit(given, y, as_predictions=True)
    model = quick(half_life="auto")
    with pytest.raises(ValueError, match="newest first"):
        model.fit(P[::-1], y[::-1], X_l=P, y_l=y)
    assert model.fit(P[::-1], y[::-1], as_predictions=True).n_samples_seen_ == 60
