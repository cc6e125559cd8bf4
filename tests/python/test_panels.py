"""`ForecastBlender`: what it learns, the tables that it reads, and its file."""

import io
import pickle
import pickletools
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import msgpack
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from test_rust import run_example

import mixcobra
from mixcobra import ForecastBlender, ForecastDisplay, HorizonWeightsDisplay

FIXTURES = Path(__file__).parents[1] / "fixtures"
ANSWERS = ["blend", "blend-lo-80", "blend-hi-80"]
H = 6


def panel(series=40, windows=4, shift=H, seed=0):
    """Series of very different sizes. "near" is good at the first steps, and "far" at the last."""
    random = np.random.default_rng(seed)
    keys = pd.MultiIndex.from_product([range(series), range(windows), range(1, H + 1)])
    table = keys.to_frame(index=False, name=["number", "window", "step"])
    size = np.exp(random.normal(0, 3, series))[table.number]
    times = table.window * shift + table.step
    y = size * (20 + random.normal(size=(series, windows * shift + H + 1))[table.number, times])
    noise = size * random.normal(size=(3, len(table)))
    return pd.DataFrame(
        {
            "unique_id": "s" + table.number.astype(str),
            "ds": times,
            "cutoff": table.window * shift,
            "y": y,
            "near": y + noise[0] * table.step / 3,
            "far": y + noise[1] * (H + 1 - table.step) / 3,
            "poor": y + noise[2] * 3,
        }
    )


def split(table):
    is_last = table.cutoff == table.groupby("unique_id").cutoff.transform("max")
    return table[~is_last], table[is_last]


def with_bands(table, spread):
    return table.assign(**{"near-lo-80": table.near - spread, "near-hi-80": table.near + spread})


def answers(train, test, **settings):
    found = ForecastBlender(**settings).fit(train).predict(test, level=[80])
    return np.column_stack([found[name] for name in ANSWERS])


def error(forecast, test):
    size = test.y.abs().groupby(test.unique_id).transform("mean") / 20
    return ((forecast - test.y).abs() / size).mean()


def covered(found, test, level=80):
    return test.y.between(found[f"blend-lo-{level}"], found[f"blend-hi-{level}"])


TRAIN, TEST = split(panel())
EXPECTED = answers(TRAIN, TEST)


# What it learns


def test_weights_follow_the_horizon():
    blender = ForecastBlender().fit(TRAIN)
    assert blender.weights_.idxmax(axis=1)[[1, H]].tolist() == ["near", "far"]
    assert_allclose(blender.weights_.sum(axis=1), 1)
    assert error(blender.predict(TEST).blend, TEST) < 0.7 * error((TEST.near + TEST.far) / 2, TEST)


def test_a_series_gets_its_own_weights_and_a_new_one_the_shared_ones():
    table = panel(60)
    is_odd = table.unique_id.str[1:].astype(int) % 2 == 1
    table = table.assign(
        a=table.near.where(is_odd, table.poor), b=table.poor.where(is_odd, table.near)
    )
    train, test = split(table)
    blender = ForecastBlender(["a", "b"]).fit(train)
    weights = blender.model_weights(test).a.groupby(is_odd).mean()
    assert weights[False] < 0.25 < 0.75 < weights[True]
    assert (
        blender.model_weights(test.assign(unique_id=test.unique_id + "?")).a.between(0.3, 0.7).all()
    )


def test_an_input_moves_the_weights_and_the_forecast():
    table = panel(80)
    offer = np.random.default_rng(1).random(len(table)) < 0.2
    table["offer"] = np.where(offer, "yes", "no")
    swapped = table.assign(
        a=table.near.where(offer, table.poor), b=table.poor.where(offer, table.near)
    )
    lifted = table.assign(a=table.near, b=table.far, y=table.y * (1 + 0.3 * offer))
    for train, test in map(split, (swapped, lifted)):
        blind, told = (
            error(ForecastBlender(["a", "b"], inputs=inputs).fit(train).predict(test).blend, test)
            for inputs in ([], ["offer"])
        )
        assert told < 0.8 * blind


def test_random_walks_cost_nothing_and_claim_nothing():
    y = np.random.default_rng(0).normal(size=(100, 31 + 4 * H)).cumsum(axis=1)
    table = panel(100)[["unique_id", "ds", "cutoff"]]
    number, seen = np.repeat(range(100), 4 * H), 30 + table.cutoff
    table = table.assign(y=y[number, 30 + table.ds], naive=y[number, seen], old=y[number, seen - 3])
    table["drift"] = table.naive + (table.ds - table.cutoff) * (table.naive - y[number, 0]) / seen
    train, test = split(table)
    blender = ForecastBlender().fit(train)
    assert (blender.predict(test).blend - test.y).abs().sum() < 1.01 * (
        test.naive - test.y
    ).abs().sum()
    assert blender.held_out_errors_.mae["ensemble"] > 0.995 * blender.held_out_errors_.mae["naive"]


@pytest.mark.parametrize("shift", [H, 2])
def test_held_out_errors_are_those_of_a_fit_on_what_was_known(shift):
    table = panel(windows=2, shift=shift)
    blender, test = ForecastBlender().fit(table), table[table.cutoff == shift]
    earlier = ForecastBlender().fit(table[table.ds <= shift])
    scale = test.unique_id.map(np.maximum(earlier.scales_, blender.scales_ / 4))
    forecasts = test[blender.models_].assign(ensemble=earlier.predict(test).blend)
    errors = forecasts.sub(test.y, axis=0).div(scale, axis=0)
    assert_allclose(blender.held_out_errors_.mae, errors.abs().mean(), rtol=1e-9)
    assert_allclose(blender.held_out_errors_.rmse, np.sqrt((errors**2).mean()), rtol=1e-9)


def test_a_series_units_change_no_other_series():
    def rescaled(table):
        values = ["y", "near", "far", "poor"]
        return table.assign(**table[values].mul(np.where(table.unique_id == "s3", 1e6, 1), axis=0))

    factor = np.where(TEST.unique_id == "s3", 1e6, 1)[:, None]
    assert_allclose(answers(rescaled(TRAIN), rescaled(TEST)), EXPECTED * factor, rtol=1e-10)


@pytest.mark.parametrize(("windows", "shift"), [(4, H), (2, H), (9, 1)])
def test_intervals_cover_every_size_and_horizon_and_never_cross(windows, shift):
    table = panel(600, windows, shift)
    table["y"] += table.y / 20 * (table.ds - table.cutoff) * np.sin(np.arange(len(table)) ** 2)
    train, test = split(table)
    found = ForecastBlender().fit(train).predict(test, level=[95, 50, 99.999, 80])
    order = [f"blend-lo-{own}" for own in (99.999, 95, 80, 50)]
    order += ["blend", *(name.replace("lo", "hi") for name in reversed(order))]
    assert (np.diff(found[order], axis=1) > 0).all()
    for group in (pd.qcut(test.far.abs(), 4, False), (test.ds - test.cutoff - 1) // 2):
        assert covered(found, test).groupby(group).mean().between(0.74, 0.86).all()
    assert 0.93 < covered(found, test, 95).mean() < 0.975


def test_intervals_follow_the_models_own_bands():
    table = panel(200)
    wild = np.random.default_rng(2).random(len(table)) < 0.3
    spread = table.y / 20 * np.where(wild, 10, 1)
    table = with_bands(table, spread)
    table["y"] += spread * np.random.default_rng(3).normal(size=len(table))
    train, test = split(table)
    blender = ForecastBlender().fit(train)
    found = blender.predict(test, level=80)
    assert covered(found, test).groupby(wild[test.index]).mean().between(0.73, 0.87).all()
    with pytest.warns(UserWarning, match="lacks the bands"):
        plain = blender.predict(test.iloc[:, :-2], level=80)
    assert_array_equal(plain.blend, found.blend)
    assert covered(plain, test)[wild[test.index]].mean() < 0.6 < 0.74 < covered(plain, test).mean()


def test_each_loss_gives_its_own_kind_of_forecast():
    table = panel(300)
    table["y"] += table.y / 5 * np.random.default_rng(4).exponential(size=len(table))
    train, test = split(table)
    shares = [
        (
            test.y < ForecastBlender(loss=loss, loss_params=params).fit(train).predict(test).blend
        ).mean()
        for loss, params in [("mae", None), ("huber", {"delta": 0.7}), ("mse", None)]
    ]
    assert shares == sorted(set(shares))
    high = ForecastBlender(loss="quantile", loss_params={"tau": 0.9}).fit(train)
    assert 0.87 < (test.y < high.predict(test).blend).mean() < 0.93
    assert high.held_out_errors_.loss.idxmin() == "ensemble"


# What panels bring


def test_new_series_get_intervals_of_their_own_size():
    train, test = split(panel(300))
    train = train[train.unique_id.str[-1] < "5"]
    test = test[test.unique_id.str[-1] >= "5"]
    assert 0.74 < covered(ForecastBlender().fit(train).predict(test, [80]), test).mean() < 0.86


def test_a_series_of_zeros_stays_zero_and_changes_nothing():
    def with_zeros(table):
        zeros = table[table.unique_id == "s0"].assign(unique_id="zeros", y=0, near=0, far=0, poor=0)
        return pd.concat([table, zeros])

    found = answers(with_zeros(TRAIN), with_zeros(TEST))
    assert_array_equal(found, np.r_[EXPECTED, np.zeros((H, 3))])


def test_intermittent_demand_stays_within_its_bounds():
    table, random = panel(300).iloc[:, :3], np.random.default_rng(5)
    rate = np.repeat(random.uniform(0, 1, 300) ** 3, 4 * H)
    table = table.assign(y=random.poisson(rate), croston=rate, naive=random.poisson(rate), zero=0)
    train, test = split(table)
    found = ForecastBlender(bounds=(0, None)).fit(train).predict(test, [80])
    assert found[ANSWERS].min().min() == 0
    assert (found.blend - test.y).abs().mean() < 1.02 * test.y.mean()
    assert covered(found, test).mean() > 0.74


@pytest.mark.parametrize("failure", [np.nan, 1e30])
def test_a_model_that_failed_on_some_series_is_left_out_there(failure):
    def failed(table):
        return table.assign(near=table.near.mask(table.unique_id.str[-1] == "1", failure))

    blender, is_hit = ForecastBlender().fit(failed(TRAIN)), TEST.unique_id.str[-1] == "1"
    weights = blender.model_weights(failed(TEST))[blender.models_]
    assert (weights.near[is_hit] == 0).all()
    assert_allclose(weights.sum(axis=1), 1)
    assert error(blender.predict(failed(TEST)).blend, TEST) < 1.2 * error(EXPECTED[:, 0], TEST)


@pytest.mark.parametrize("seed", range(2))
def test_a_model_that_is_mostly_missing_does_not_take_over(seed):
    table = panel(1000, seed=seed)
    size = table.y.groupby(table.unique_id).transform("mean") / 20
    train, test = split(table.assign(new=table.y + 3 * size * np.sin(np.arange(len(table)) ** 2)))
    is_known = (train.unique_id == "s1") & (train.cutoff == 2 * H)
    blender = ForecastBlender().fit(train.assign(new=train.new.where(is_known)))
    assert blender.model_weights(test).new.mean() < 0.4
    assert error(blender.predict(test).blend, test) < 0.5 * error(test.new, test)


@pytest.mark.parametrize(
    ("series", "forecasts", "kept"),
    [
        ("s1", [1e30, 20, np.nan], [False, True, False]),
        ("s1", [1e5, 20, np.nan], [False, True, False]),
        ("s1", [1e30, 1e30, 20], [False, False, True]),
        ("new", [-1e30, 20, np.nan], [False, True, False]),
        ("new", [1e30, 0, 0], [False, True, True]),
        ("new", [5, 0.01, 0], [True, True, True]),
        ("new", [5, 1e-17, 0], [True, True, True]),
    ],
)
def test_only_a_forecast_that_diverged_is_dropped(series, forecasts, kept):
    blender = ForecastBlender().fit(TRAIN)
    row = TEST[:1].assign(unique_id=series, **dict(zip(blender.models_, forecasts, strict=True)))
    assert (blender.model_weights(row).iloc[0, 2:] != 0).tolist() == kept
    assert abs(blender.predict(row).blend.item()) < 25


def test_a_forecast_that_diverged_is_not_scored():
    failed, diverged = (
        ForecastBlender().fit(TRAIN.assign(near=TRAIN.near.mask(TRAIN.unique_id == "s1", value)))
        for value in (np.nan, 1e30)
    )
    assert diverged.held_out_errors_.equals(failed.held_out_errors_)


def test_a_row_where_every_model_failed_has_no_forecast():
    test = TEST.copy()
    test.iloc[7, 4:] = np.nan
    with pytest.warns(UserWarning, match="row 7 in the series 's1'"):
        found = answers(TRAIN, test)
    assert np.isnan(found[7]).all()
    assert_array_equal(np.delete(found, 7, 0), np.delete(EXPECTED, 7, 0))


def test_missing_targets_are_skipped_and_keep_the_steps_of_other_rows():
    gaps = TRAIN.assign(y=TRAIN.y.mask(np.arange(len(TRAIN)) % 7 == 0))
    assert_array_equal(answers(gaps, TEST), answers(gaps.dropna(), TEST))
    later = ForecastBlender().fit(gaps).partial_fit(TRAIN[gaps.y.isna()])
    assert_array_equal(later.predict(TEST, [80])[ANSWERS], EXPECTED)


def test_series_may_end_at_different_dates():
    def moved(table):
        offset = table.unique_id.str[1:].astype(int)
        return table.assign(ds=table.ds + offset, cutoff=table.cutoff + offset)

    assert_array_equal(answers(moved(TRAIN), moved(TEST)), EXPECTED)


@pytest.mark.parametrize(("series", "windows"), [(1, 1), (1, 3), (5, 1)])
def test_tiny_panels_give_finite_answers(series, windows):
    train, test = split(panel(series, windows + 1))
    blender = ForecastBlender().fit(train)
    assert (np.diff(blender.predict(test, [99])[["blend-lo-99", "blend", "blend-hi-99"]]) > 0).all()
    assert blender.held_out_errors_.isna().all().all() == (series == windows == 1)


def test_partial_fit_is_one_fit_on_all_windows_and_a_failure_changes_nothing():
    blender = ForecastBlender()
    for _, window in TRAIN.groupby("cutoff"):
        blender.partial_fit(window)
    with pytest.raises(ValueError, match=r"row 0 .* 's39', repeats .* learned before"):
        blender.partial_fit(TRAIN[-1:])
    with pytest.raises(ValueError, match="no column 'y'"):
        blender.fit(TRAIN.drop(columns="y"))
    with pytest.raises(ValueError, match="loss has changed"):
        blender.set_params(loss="mse").partial_fit(TEST)
    assert_array_equal(blender.predict(TEST, [80])[ANSWERS], EXPECTED)


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_partial_fit_learns_new_levels(dtype):
    table, random = panel(80), np.random.default_rng(0)
    is_new = (random.random(len(table)) < 0.3) & (table.cutoff > 0)
    # A name that the first window has only once gets no level there.
    is_new[0] = True
    table["offer"] = np.where(is_new, "fair", random.choice(["no", "mail"], len(table)))
    train, test = split(table.assign(y=table.y * (1 + 0.3 * is_new)).astype({"offer": dtype}))
    blender = ForecastBlender(inputs=["offer"])
    for _, window in train.groupby("cutoff"):
        blender.partial_fit(window)
    expected = answers(train, test, inputs=["offer"])
    assert_allclose(blender.predict(test, [80])[ANSWERS], expected, rtol=1e-6)


def test_partial_fit_names_a_new_model_or_band():
    with pytest.warns(UserWarning, match=r"\['poor', 'near-lo-80', 'near-hi-80'\] were not"):
        ForecastBlender().fit(TRAIN.drop(columns="poor")).partial_fit(with_bands(TEST, 1))
    with warnings.catch_warnings(action="error"):
        ForecastBlender(["near", "far"]).fit(TRAIN).partial_fit(TEST)


def test_a_level_is_named_without_a_needless_point():
    assert list(ForecastBlender().fit(TRAIN).predict(TEST, [80.0]))[2:] == ANSWERS


def test_a_large_table_is_sampled_by_its_seed():
    train, test = split(panel(3000))
    first, again, other = (answers(train, test, random_state=seed) for seed in (None, 0, 1))
    assert_array_equal(first, again)
    assert 0 < np.abs(first / other - 1).mean() < 1e-3


# Tables as users hold them

CALENDARS = {
    "months": pd.date_range("2020-01-31", periods=40, freq="ME"),
    "business days": pd.date_range("2024-01-03", periods=40, freq="B"),
    "summer time": pd.date_range("2024-03-20", periods=40, tz="Europe/London"),
    "repeated hour": pd.date_range("2024-11-02 12:00", periods=40, freq="h", tz="America/Chicago"),
    "periods": pd.period_range("2001Q1", periods=40, freq="Q"),
    "date objects": pd.Index(pd.date_range("2024-01-01", periods=40, freq="W").date),
    "ISO text": pd.date_range("2024-01-01", periods=40).strftime("%Y-%m-%d"),
    "day first": pd.date_range("2024-01-01", periods=40).strftime("%d/%m/%Y"),
    "categories": pd.CategoricalIndex(pd.date_range("2024-01-01", periods=40)),
    "years and weeks": pd.Index([*range(202440, 202453), *range(202501, 202528)]),
    "numerals": pd.Index(range(0, 200, 5)).astype(str),
    "years and months": pd.date_range("2020-05", periods=40, freq="MS")
    .strftime("%Y%m")
    .astype(int),
}


def dated(table, calendar):
    return table.assign(ds=calendar[table.ds], cutoff=calendar[table.cutoff])


@pytest.mark.parametrize("calendar", CALENDARS)
def test_every_calendar_gives_the_same_result(calendar):
    train, test = (dated(table, CALENDARS[calendar]) for table in (TRAIN, TEST))
    blender = ForecastBlender().fit(train)
    for table in (test, test.drop(columns=["cutoff", "y"])):
        found = blender.predict(table, [80])
        assert_array_equal(found[ANSWERS], EXPECTED)
        pd.testing.assert_frame_equal(found.iloc[:, :2], test.iloc[:, :2])


def test_one_jump_in_a_long_calendar_is_one_step():
    train, test = split(panel(5, 6))
    weeks = CALENDARS["years and weeks"]
    assert_array_equal(answers(dated(train, weeks), dated(test, weeks)), answers(train, test))


def test_an_even_calendar_needs_no_other_rows_to_count_the_steps():
    train, test = (dated(table, CALENDARS["months"]) for table in (TRAIN, TEST))
    assert_array_equal(answers(train, test[4::H]), EXPECTED[4::H])


@pytest.mark.parametrize("first", [202432, 202434])
def test_a_query_may_be_the_first_to_cross_the_new_year(first):
    weeks = pd.Index([*range(first, 202453), *range(202501, 202528)])
    train, test = dated(TRAIN, weeks), dated(TEST, weeks)
    for table in (test, test.drop(columns="cutoff")):
        assert_array_equal(answers(train, table), EXPECTED)


@pytest.mark.parametrize("series", ["s0", "s9"])
@pytest.mark.parametrize(("pace", "offset"), [(7, 0), (1, -0.5), (0.5, 0)])
def test_a_series_on_its_own_calendar_leaves_the_others_their_steps(series, pace, offset):
    def moved(table):
        own = table.cutoff + (table.ds - table.cutoff) * pace + offset
        return table.assign(ds=own.where(table.unique_id == series, table.ds))

    train, test = split(panel(windows=2))
    assert_array_equal(answers(moved(train), moved(test)), answers(train, test))


def test_days_are_even_once_a_weekend_was_seen():
    days = pd.date_range("2024-01-01", periods=40)
    train = TRAIN[(TRAIN.ds - TRAIN.cutoff <= 3) & (TRAIN.cutoff < 2 * H)]
    found = answers(dated(train, days), dated(TEST, days)[2::H])
    assert_array_equal(found, answers(train, TEST)[2::H])


FORMS = {
    "shuffled": lambda table: table.sample(frac=1, random_state=0).iloc[:, ::-1],
    "polars": lambda table: pl.from_pandas(dated(table, CALENDARS["summer time"])),
    "polars text": lambda table: pl.from_pandas(table.astype(str)),
    "arrow": lambda table: pl.from_pandas(table).to_arrow(),
    "text": lambda table: table.astype(str),
    "nullable": lambda table: table.convert_dtypes(),
    "integer ids": lambda table: table.assign(unique_id=table.unique_id.str[1:].astype(int)),
    "category ids": lambda table: table.astype({"unique_id": "category"}),
    "indexed": lambda table: table.set_index(["unique_id", "ds"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_result(form):
    train, test = map(FORMS[form], (TRAIN, TEST))
    found = ForecastBlender().fit(train).predict(test, [80])
    assert type(found) is type(test)
    if form == "shuffled":
        found = found.loc[TEST.index]
    assert_allclose(np.column_stack([found[name] for name in ANSWERS]), EXPECTED, rtol=1e-9)


def test_ids_match_across_dtypes_and_columns_may_have_any_name():
    names = {"id_col": "shop", "time_col": "day", "cutoff_col": "made", "target_col": "sold"}
    train, test = (
        FORMS["integer ids"](table).set_axis([*names.values(), *table.columns[4:]], axis=1)
        for table in (TRAIN, TEST)
    )
    assert_array_equal(
        answers(train.astype({"shop": float}), test.astype({"shop": str}), **names), EXPECTED
    )


def test_ids_that_lost_their_zeros_get_a_warning():
    blender = ForecastBlender().fit(TRAIN.assign(unique_id=TRAIN.unique_id.str[1:].str.zfill(3)))
    with pytest.warns(UserWarning, match="'39' looks like '039'"):
        blender.predict(FORMS["integer ids"](TEST))


def test_a_column_that_is_not_used_is_named():
    with pytest.warns(UserWarning, match=r"\['far-lo-80', 'index', 'town', 'offer'\]"):
        blender = ForecastBlender().fit(
            TRAIN.reset_index().assign(town="Ayr", offer=True, **{"far-lo-80": 0.0})
        )
    assert blender.models_ == ["near", "far", "poor"]


def changed(**cells):
    table = TRAIN.astype(dict.fromkeys(cells, object))
    for name, value in cells.items():
        table.loc[3, name] = value
    return table


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (changed(ds=3), {}, "row 3 .* 's0', repeats the cutoff and time"),
        (changed(ds=0), {}, "row 3 .* not after its cutoff"),
        (changed(ds=None), {}, "row 3 .* has no time"),
        (changed(unique_id=None), {}, "row 3 of backtests has no 'unique_id'"),
        (changed(y=np.inf), {}, "row 3 .* target that is infinite"),
        (changed(far=-np.inf), {}, "row 3 .* forecast that is infinite"),
        (changed(far="failed"), {}, "'far' of backtests holds 'failed'"),
        (TRAIN.assign(far=TRAIN.far.astype(str).str.replace(".", ",")), {}, "'far' of backtests"),
        (TRAIN.assign(ds="t" + TRAIN.ds.astype(str)), {}, "dates or numbers, but 't1'"),
        (TRAIN.assign(ds=CALENDARS["months"][TRAIN.ds]), {}, "'ds' holds dates and 'cutoff'"),
        (TRAIN.assign(far=np.nan), {}, "the model 'far' has no forecast"),
        (TRAIN.assign(y=np.nan), {}, "both a target and a forecast"),
        (TRAIN.drop(columns="cutoff"), {}, "no column 'cutoff' for cutoff_col"),
        (TRAIN.iloc[:, :4], {}, "no column of forecasts"),
        (TRAIN[:0], {}, "is empty"),
        (TRAIN, {"models": ["near", "y"]}, "'y' is named twice"),
        (TRAIN, {"inputs": ["price"]}, "no column 'price' for inputs"),
        (TRAIN, {"loss": "hinge"}, "loss must be one of"),
        (TRAIN, {"bounds": (1, 0)}, "bounds"),
    ],
)
def test_bad_input_is_named(table, settings, message):
    with pytest.raises(ValueError, match=message):
        ForecastBlender(**settings).fit(table)


def test_bad_queries_are_named():
    with pytest.raises(NotFittedError):
        ForecastBlender().predict(TEST)
    blender = ForecastBlender().fit(TRAIN)
    for table, level, message in [
        (TEST, [0.8], "percentages"),
        (TEST.drop(columns="far"), None, "no column 'far'"),
        (dated(TEST, CALENDARS["months"]), None, "holds dates, but it held numbers"),
        (pd.concat([TEST, TEST]).drop(columns="cutoff"), None, "repeats the time"),
    ]:
        with pytest.raises(ValueError, match=message):
            blender.predict(table, level)


def test_the_real_statsforecast_feeds_it_and_reads_its_result():
    from statsforecast import StatsForecast
    from statsforecast.models import Naive, RandomWalkWithDrift, SeasonalNaive
    from statsforecast.utils import generate_series
    from utilsforecast.evaluation import evaluate
    from utilsforecast.losses import coverage, mae

    series = generate_series(30, min_length=90, max_length=120)
    future = series.groupby("unique_id", observed=True).tail(7)
    history = series.drop(future.index)
    forecaster = StatsForecast([Naive(), RandomWalkWithDrift(), SeasonalNaive(7)], "D")
    backtests = forecaster.cross_validation(7, history, n_windows=3, step_size=7, level=[80, 95])
    blender = ForecastBlender().fit(backtests)
    found = blender.predict(forecaster.forecast(7, history, level=[80]), level=[80])
    scores = evaluate(found.merge(future), [mae, coverage], level=[80], agg_fn="mean")
    assert blender.weights_.mean().idxmax() == "SeasonalNaive"
    assert scores.blend[0] < 0.2
    assert 0.7 < scores.blend[1] < 0.9
    figure = forecaster.plot(history, found, unique_ids=[0], level=[80])
    assert (len(figure.axes[0].lines), len(figure.axes[0].collections)) == (2, 1)


# Its file, its pickle and its displays


def test_a_file_and_a_pickle_give_the_same_blender(tmp_path):
    settings = {"loss": "huber", "loss_params": {"delta": 2.0}, "bounds": (0.5, None)}
    blender = ForecastBlender(["far", "near"], random_state=3, **settings).fit(TRAIN)
    mixcobra.save_model(blender, tmp_path / "whole")
    pickled = pickle.dumps(blender)
    assert not [
        text for _, text, _ in pickletools.genops(pickled) if "mixcobra._" in str(text)[:40]
    ]
    expected = clone(blender).fit(pd.concat([TRAIN, TEST])).predict(TEST, [80])
    window = TEST.drop(columns="poor")
    for copy in (mixcobra.load_model(tmp_path / "whole"), pickle.loads(pickled)):
        assert copy.get_params() == blender.get_params()
        assert copy.predict(TEST, [80]).equals(blender.predict(TEST, [80]))
        assert copy.partial_fit(window).predict(TEST, [80]).equals(expected)

    mixcobra.save_model(blender, tmp_path / "small", keep_rows=False)
    small = mixcobra.load_model(tmp_path / "small")
    assert 5 * (tmp_path / "small").stat().st_size < (tmp_path / "whole").stat().st_size
    assert small.predict(TEST, [80]).equals(blender.predict(TEST, [80]))
    assert small.held_out_errors_.equals(blender.held_out_errors_)
    with pytest.raises(ValueError, match="saved without its rows"):
        small.partial_fit(window)


def test_the_first_stored_form_keeps_its_answers():
    table = pd.read_csv(FIXTURES / "blender_v1.csv")
    blender = mixcobra.load_model(FIXTURES / "blender_v1.mixcobra")
    assert_allclose(blender.predict(table, [80])[ANSWERS], table[ANSWERS], rtol=1e-9)
    assert (
        len(blender.partial_fit(table.drop(columns=ANSWERS)).scales_) == table.unique_id.nunique()
    )


def test_the_documented_formulas_give_the_forecast(tmp_path):
    blender = ForecastBlender().fit(TRAIN)
    mixcobra.save_model(blender, tmp_path / "file")
    stored = msgpack.unpackb((tmp_path / "file").read_bytes()[24:])["blender"][1]
    blend, histories = (stored["predictor"][name] for name in ("blend", "histories"))
    gate, b = np.frombuffer(blend["gate"]), np.frombuffer(blend["correction"])
    history = np.frombuffer(histories["values"]).reshape(histories["rows"], -1)
    history = history[np.searchsorted(stored["ids"], TEST.unique_id)]
    n, scale, errors = history[:, :1], history[:, 3:4], history[:, 4:]
    f, h = TEST[blender.models_].to_numpy(), (TEST.ds - TEST.cutoff).to_numpy()

    c = np.c_[np.ones(len(h)), (2 * h - H - 1) / (H - 1)]
    r = n / (n + 1) * np.log(errors / scale + 0.05)
    d = np.abs(f - np.median(f, axis=1, keepdims=True))
    w = np.exp(c @ gate[:6].reshape(3, 2).T + gate[6] * r + gate[7] * d / d.mean(1, keepdims=True))
    g = (w * f).sum(axis=1) / w.sum(axis=1)
    corrected = g + (c @ b[:6].reshape(3, 2).T * (f - g[:, None])).sum(axis=1)
    corrected += b[6] * scale[:, 0] * np.sqrt(h / H)
    share = blend["share"]
    assert_allclose(EXPECTED[:, 0], share * corrected + (1 - share) * f[:, blend["best"]], 1e-12)


def test_rust_serves_it():
    table = pd.read_csv(FIXTURES / "blender_v1.csv")
    lines = table.drop(columns=ANSWERS).to_csv(index=False).splitlines()
    found = run_example("serve_panel", FIXTURES / "blender_v1.mixcobra", 80, lines=lines)
    found = pd.read_csv(io.StringIO("\n".join(found)))
    pd.testing.assert_frame_equal(found, table[["unique_id", "ds", *ANSWERS]], rtol=1e-9)


def test_the_displays_draw_the_blend_and_keep_text_as_text():
    awkward = {"near": r"$\oops$", "far": "_far"}
    table = dated(panel(5), CALENDARS["months"]).rename(columns=awkward).replace("s2", r"$\x$")
    train, test = split(table)
    blender = ForecastBlender().fit(train)
    one = ForecastDisplay.from_estimator(blender, table, r"$\x$", level=[80, 95], history=train)
    own = test[test.unique_id == r"$\x$"]
    assert_array_equal(one.ax_.lines[-1].get_ydata(), blender.predict(own).blend)
    assert_array_equal(one.forecasts.index, own.ds)
    assert (len(one.actual), len(one.ax_.collections)) == (4 * H, 2)
    weights = HorizonWeightsDisplay.from_estimator(blender, own)
    assert_array_equal(weights.ax_.lines[1].get_ydata(), blender.model_weights(own)[r"$\oops$"])
    for display in (one, weights):
        display.figure_.canvas.draw()
        assert "_far" in [text.get_text() for text in display.ax_.get_legend().get_texts()]
    plt.close("all")
