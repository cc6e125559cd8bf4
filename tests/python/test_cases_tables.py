"""No column that carries information is dropped or misread in silence."""

import datetime
import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cases import STACK, Untouchable, answers, friedman_frame, small_defaults
from helpers import CLASSIFIERS, ESTIMATORS, MIX, REGRESSORS, outputs, quick, target_for
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import mixcobra
from mixcobra import TableEncoder

F, Y = friedman_frame()
RANDOM = np.random.default_rng(0)
DAYS = pd.Timestamp("2019-01-01") + pd.to_timedelta(RANDOM.integers(0, 900, 300), "D")
TOWNS = RANDOM.choice(["Ayr", "Ely", "Rye"], 300)


def encoded(column, new=None):
    encoder = TableEncoder().fit(pd.DataFrame({"d": column}))
    return encoder.transform(pd.DataFrame({"d": column if new is None else new}))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_date_is_read_by_its_own_type_and_unit(kind):
    frame = pl.DataFrame({"a": F["a"].to_numpy(), "day": DAYS.date.tolist()})
    model = quick(kind)
    model.fit(frame, target_for(model, DAYS.day_of_year + Y))
    day = pl.col("day")
    for other in (day.cast(pl.Datetime("ms")), day.cast(pl.Datetime("ns")), day.cast(pl.String)):
        assert_array_equal(outputs(model, frame.with_columns(other)), outputs(model, frame))
    with pytest.raises(ValueError, match="column 'day' of X holds numbers"):
        model.predict(frame.with_columns(day.cast(pl.Int32)))


@pytest.mark.parametrize(
    "spelled",
    [
        DAYS.strftime("%Y-%m-%d"),
        DAYS.strftime(" %Y-%m-%dT00:00:00Z"),
        DAYS.strftime("%Y/%m/%d"),
        DAYS.strftime("%d/%m/%Y"),
        DAYS.strftime("%m/%d/%Y %H:%M"),
        DAYS.strftime("%d.%m.%Y"),
        DAYS.strftime("%d %b %Y"),
        DAYS.strftime("%B %d, %Y"),
        DAYS.date,
        DAYS.astype(object),
        DAYS.as_unit("s"),
        DAYS.to_period("D"),
        DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
    ],
)
def test_dates_in_any_clear_spelling_are_dates(spelled):
    assert_allclose(encoded(spelled), encoded(DAYS), rtol=1e-15)
    # Rows that are ambiguous by themselves keep the format of fit.
    early = DAYS.day <= 12
    assert_allclose(encoded(spelled, spelled[early]), encoded(DAYS)[early], rtol=1e-15)


def test_durations_in_any_form_are_days():
    spans = pd.to_timedelta(np.arange(60) * 1234, "s")
    clock = [(datetime.datetime.min + span.to_pytimedelta()).time() for span in spans]
    for column in (spans, spans.as_unit("ms"), spans.astype(str), spans.to_pytimedelta(), clock):
        assert_allclose(encoded(column)[:, 0], np.arange(60) * 1234 / 86400)


@pytest.mark.parametrize("gap", ["?", "NA", "", " ", "n/a", "#N/A", "null"])
def test_numbers_as_text_with_marked_gaps_are_as_clean(gap):
    missing = np.arange(300) % 50 == 0
    text = F["d"].map(" {!r}".format).mask(missing, gap)
    assert_array_equal(encoded(text), encoded(F["d"].mask(missing)))
    assert_array_equal(encoded(F["d"].map(Decimal)), encoded(F["d"]))


UNREADABLE = {
    r"\d,\d": F["d"].map("{:.2f}".format).str.replace(".", ","),
    "%": F["d"].map("{:.0%}".format),
    r"\$": (F["d"] * 1e4).map("${:,.2f}".format),
    "€": (F["d"] * 1e4).map("{:,.0f} €".format).str.replace(",", "\u202f"),
    "EUR": F["d"].map("EUR {:.3f}".format),
    "kg": F["d"].map("{:.3f} kg".format),
    r"\(": (F["d"] - 0.1).map(lambda x: f"({-x:.3f})" if x < 0 else f"{x:.3f}"),
    "broken": F["d"].astype(object).mask(F.index == 77, "broken"),
    "<0.2": F["d"].astype(str).mask(F["d"] < 0.2, "<0.2"),
    "day or the month": DAYS.map(lambda day: day.replace(day=day.day % 12 + 1)).strftime(
        "%d/%m/%Y"
    ),
    "soon": DAYS.strftime("%Y-%m-%d").where(F.index != 77, "soon"),
    "not a date": np.where(F.index < 200, DAYS.strftime("%d/%m/%Y"), DAYS.strftime("%Y-%m-%d")),
    r"\d/19": DAYS.sort_values().strftime("%m/%d/%y"),
    "Jan-19": DAYS.sort_values().strftime("%d-%b-%y"),
    "complex": F["d"] + 1j,
    "nested": [[1]] * 300,
    "infinity": F["d"].mask(F.index == 77, np.inf),
}


@pytest.mark.parametrize("cause", UNREADABLE)
@pytest.mark.parametrize("kind", [STACK, mixcobra.GradientCOBRA, mixcobra.CombinedClassifier])
def test_what_cannot_be_read_is_named_before_any_fitting(cause, kind):
    models = [Untouchable(), "gaussian_nb" if kind in CLASSIFIERS else "ridge"]
    with pytest.raises(ValueError, match=f"column 'd' of X .*{cause}"):
        answers(kind, F.assign(d=UNREADABLE[cause]), Y, F, {"estimators": models})


def test_a_word_among_numbers_is_named_at_predict_too():
    with pytest.raises(ValueError, match="column 'd' of X holds '0,5', which is not a number"):
        encoded(F["d"], ["0.5", "0,5"])
    with pytest.raises(ValueError, match="column 'd' of X holds numbers, but fit saw names"):
        encoded(TOWNS, [0, 1, 2])


@pytest.mark.parametrize(
    "pattern",
    [
        "{:06}",
        "note {}",
        "INV-2020-{:04}",
        "2020-{:04}",
        "T{}",
        "123-45-{:04}",
        "u{}@x.org",
        "#{}",
    ],
)
def test_identifiers_pass_for_no_number_or_date(pattern):
    assert not encoded([pattern.format(row) for row in range(990, 2100)]).any()


def test_a_file_read_with_the_wrong_separator_is_refused():
    with pytest.raises(ValueError, match="right separator"):
        quick().fit(pd.read_csv(io.StringIO(F.to_csv(sep=";"))), Y)


def test_few_numerals_beside_words_are_levels():
    assert encoded(np.tile(["1", "2", "3", "4+"], 20)).shape == (80, 4)


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("spelling", ["shop {}", "{}", "{:05}"])
@pytest.mark.parametrize("named", [False, True])
def test_a_hundred_levels_count(kind, spelling, named):
    random = np.random.default_rng(0)
    shop, x = random.integers(0, 100, 1300), random.normal(size=1300)
    y = random.normal(size=100)[shop] + 0.5 * x + 0.2 * random.normal(size=1300)
    X = pd.DataFrame({"x": x, "shop": [spelling.format(own) for own in shop]})
    model = quick(kind, estimators=["ridge"]) if named else small_defaults(kind)
    if kind is STACK and (spelling != "shop {}" and not named):
        model.set_params(boosting="drop", shallow_boosting="drop", extra_trees="drop")
    rival = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge())
    rest = y - 0.5 * x
    rival.fit(X[["shop"]][:1000], rest[:1000])
    best = 1 - np.mean((rival.predict(X[["shop"]][1000:]) - rest[1000:]) ** 2) / y[1000:].var()
    # A half split leaves the base models five rows of each level.
    slack = 0.03 if kind is STACK else 0.12
    assert model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > best - slack


@pytest.mark.parametrize("kind", [MIX, STACK])
def test_many_levels_of_noise_leak_nothing_into_the_tuning(kind):
    random = np.random.default_rng(0)
    X, y = (
        pd.DataFrame({"shop": random.integers(0, 150, 450)}, dtype="category"),
        random.normal(size=450),
    )
    model = small_defaults(kind, cross_fit=3).fit(X, y)
    assert model.held_out_errors_["rmse"].min() > 0.95 * y.std()


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_identifiers_and_all_but_empty_columns_count_for_nothing(kind):
    useless = {"id": [f"u{row}" for row in range(300)], "note": ["x"] + [None] * 299, "no": None}
    X = F.assign(town=TOWNS)
    wide = X.assign(**useless)
    assert_allclose(answers(kind, wide, Y, wide), answers(kind, X, Y, X), atol=1e-9)


def test_spaces_never_matter_and_case_only_where_fit_saw_it_differ():
    assert_array_equal(encoded(["Ayr", "Ayr", "Ayr ", "Ely ", "Ely "])[:, 0], [1, 1, 1, 0, 0])
    assert_array_equal(encoded(TOWNS, [f"{town.lower()} " for town in TOWNS]), encoded(TOWNS))
    both = ["Ayr"] * 3 + ["ayr"] * 2 + ["Ely", "Ely", "ELY"]
    assert_array_equal(
        encoded(both, ["Ayr", "ayr", "AYR", "Ely", "ELY", "Rye"]),
        [[1, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]],
    )


def test_a_level_survives_a_csv_reader_that_makes_it_a_number():
    codes = ["01", "02", "A3"] * 2
    assert_array_equal(encoded(codes, [1, 2]), encoded(codes)[:2])
    grades = pd.Categorical([10, 20, None] * 2)
    assert_array_equal(encoded(grades, [10.0, 20.0, np.nan]), encoded(grades)[:3])


def test_a_column_of_ticks_and_blanks_counts():
    ticks = np.where(TOWNS == "Ayr", 1.0, np.nan)
    assert_array_equal(encoded(ticks)[:, 1], TOWNS != "Ayr")


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_default_models_take_gaps_and_ignore_units(kind):
    X = F.mask(np.random.default_rng(0).uniform(size=F.shape) < 0.02).assign(b=F["b"].round(1))
    model = small_defaults(kind)
    y = target_for(model, Y)
    assert model.fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.55
    expected, moved = outputs(model, X[200:]), X * [1000, 1e-9, 86400, 1, 1] + [0, 0, 1.7e9, 0, 0]
    scale = 1 if kind in CLASSIFIERS else 1e4
    found = outputs(model.fit(moved[:200].to_numpy(), y[:200] * scale), moved[200:].to_numpy())
    assert_allclose(found / scale, expected, atol=2e-3 * expected.std())


def test_a_model_that_the_user_names_stays_as_named():
    model = quick(estimators=["svr"]).fit(F.to_numpy(), Y)
    assert type(model.estimators_[0]).__name__ == "SVR"
    # Dropping one default model leaves the others as they were.
    others = MIX(max_iter=3).set_params(random_forest_regressor="drop").fit(F.mask(F > 0.99), Y)
    assert len(others.estimators_) == 5


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_pyarrow_table_is_a_frame(kind):
    frame = F.assign(town=TOWNS, day=DAYS, grade=pd.Categorical(TOWNS[::-1]), new=F["a"] > 0.5)
    table = pa.Table.from_pandas(frame)
    expected = answers(kind, frame, Y, frame)
    assert_allclose(answers(kind, table, Y, table), expected, atol=1e-9)
    backed = table.to_pandas(types_mapper=pd.ArrowDtype)
    assert_allclose(answers(kind, backed, Y, backed), expected, atol=1e-9)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_duplicate_column_is_named(kind):
    with pytest.raises(ValueError, match="several columns named 'b'"):
        answers(kind, F.set_axis(list("abcbe"), axis=1), Y, F)


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("periods", [False, True])
def test_intervals_and_periods_are_labels(kind, periods):
    bins = pd.qcut(Y, 3)
    labels = pd.Series(
        pd.period_range("2020-01", periods=3, freq="M")[bins.codes] if periods else bins
    )
    model, plain = quick(kind).fit(F, labels), quick(kind).fit(F, bins.codes)
    assert_array_equal(model.predict_proba(F), plain.predict_proba(F))
    assert model.score(F, labels) == plain.score(F, bins.codes)
    assert model.predict(F)[0] in set(labels)


def test_intervals_are_levels_and_column_names():
    bins = pd.cut(F["d"], 4)
    assert_array_equal(encoded(bins), encoded(bins.cat.codes.map("bin {}".format)))
    dummies = pd.get_dummies(bins)
    assert_array_equal(
        answers(MIX, dummies, Y, dummies), answers(MIX, dummies.values, Y, dummies.values)
    )


class Picky(BaseEstimator):
    def __init__(self, dtype=None):
        self.dtype = dtype

    def fit(self, X, y):
        self.label_ = y[0]
        self.predict(X)
        return self

    def predict(self, X):
        assert X.dtype == self.dtype
        return np.full(len(X), self.label_)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_base_models_get_x_as_it_came(kind, dtype):
    X = (F.to_numpy() * 100).astype(dtype)
    assert len(answers(kind, X, Y, X, {"estimators": [Picky(dtype)]})) == 300


@parametrize_with_checks([TableEncoder(), TableEncoder(standardize=True)])
def test_the_encoder_passes_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_encoder_names_its_outputs_and_checks_its_columns():
    frame = F[["a"]].assign(town=TOWNS, day=DAYS.strftime("%d/%m/%Y"), id=F.index.map("u{}".format))
    encoder = pickle.loads(pickle.dumps(TableEncoder().fit(frame)))
    assert sorted(encoder.get_feature_names_out()) == [
        "a",
        "day",
        "day_month",
        "day_weekday",
        "town_Ayr",
        "town_Ely",
        "town_Rye",
    ]
    assert encoder.columns_["kind"].tolist() == ["number", "category", "date", "category"]
    assert encoder.columns_["outputs"].tolist() == [1, 3, 3, 0]
    with pytest.raises(ValueError, match="feature names"):
        encoder.transform(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="has the columns"):
        TableEncoder().fit(pd.DataFrame(F.values)).transform(pd.DataFrame(F.values).iloc[:, ::-1])


def test_a_category_weighs_as_one_column_in_the_distance():
    many = RANDOM.integers(0, 20, 300).astype(str).astype(object) + "th street"
    model = quick().fit(F[["a"]].assign(street=many), Y, pred_features=Y[:, None] + 1)
    variances = model.X_l_norm_.var(axis=0)
    assert variances[1:].sum() == pytest.approx(variances[0])


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize(
    "saving",
    [{}, {"na_rep": "NA"}, {"quoting": 1}, {"date_format": "%d/%m/%Y"}, {"lineterminator": "\r\n"}],
)
def test_a_csv_gives_the_same_model_however_it_was_saved(read, saving):
    frame = F.round(4).mask(F > 0.98).assign(town=TOWNS, day=DAYS, new=F["a"] > 0.5)
    frame["empty"] = np.nan
    found = read(io.StringIO(frame.to_csv(index=False, **saving)))
    # A tree would break its ties by the number of columns, and an empty one has no fixed kind.
    models = {"estimators": ["ridge", "k_neighbors_regressor"]}
    expected = answers(MIX, frame, Y, frame, models)
    assert_allclose(answers(MIX, found, Y, found, models), expected, rtol=1e-9)
