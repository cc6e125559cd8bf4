"""Text is read as what it spells, or refused by name. Arrow's types are read as pandas' are."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from cases import Untouchable, answers, friedman_frame
from helpers import CLASSIFIERS, ESTIMATORS, quick
from numpy.testing import assert_allclose, assert_array_equal

from mixcobra import TableEncoder

F, Y = friedman_frame()
RANDOM = np.random.default_rng(0)
TIMES = pd.Timestamp("2019-01-01") + pd.to_timedelta(RANDOM.integers(0, 1_300_000, 300), "min")
AMOUNTS = RANDOM.integers(100, 9000, 300)
TOWNS = RANDOM.choice(["Ayr", "Ely", "Rye"], 300)


def fitted(column, y=None):
    return TableEncoder().fit(pd.DataFrame({"d": column}), y)


def encoded(column, new=None):
    return fitted(column).transform(pd.DataFrame({"d": column if new is None else new}))


@pytest.mark.parametrize(
    "spelling",
    [
        "%b %d, %Y %I:%M %p",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%Y %I:%M:%S%p",
        "%Y-%m-%d %I:%M %p",
        "%d.%m.%Y, %H:%M",
        "%Y%m%dT%H%M%S",
        "%Y%m%dT%H%MZ",
        "%Y%m%d_%H%M%S",
        "%Y%m%d %H%M",
        "%Y%m%d%H%M",
        "%Y%m%d%H%M%S",
        "%A, %B %d, %Y at %I:%M %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%d%b%Y:%H:%M:%S",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y-%m-%d %H:%M:%S UTC",
        "%H:%M %d/%m/%Y",
        "%Y年%m月%d日 %H:%M",
    ],
)
def test_timestamps_in_any_clear_spelling_are_read(spelling):
    texts = pd.Index([time.strftime(spelling) for time in TIMES])
    assert_allclose(encoded(texts), encoded(TIMES), rtol=1e-15)
    evening = TIMES.hour > 12
    assert_allclose(encoded(texts[evening]), encoded(TIMES[evening]), rtol=1e-15)


@pytest.mark.parametrize("spelling", ["%Y%m%d", "%d%m%Y", "%m%d%Y"])
def test_days_without_separators_are_dates_unless_some_are_not(spelling):
    texts = list(TIMES.strftime(spelling))
    assert_allclose(encoded(texts), encoded(TIMES.normalize()), rtol=1e-15)
    assert fitted([*texts, "45454545"]).columns_.loc["d", "kind"] != "date"


@pytest.mark.parametrize("spelling", ["%b %Y", "%B %Y", "%b-%Y", "%m/%Y", "%Y-%m", "%Y %b"])
def test_months_are_dates(spelling):
    months = TIMES.to_period("M").to_timestamp()
    assert_allclose(encoded(months.strftime(spelling)), encoded(months), rtol=1e-15)


@pytest.mark.parametrize(
    "texts",
    [
        ["4010-01", "4010-02", "5020-01"],
        ["1010-01", "2010-01", "2010-02"],
        ["2010-01", "2010-02", "2010-45"],
        ["01-4010", "02-4010"],
        ["4010-01-02", "4010-02-01", "5020-01-01"],
        [f"{4000 + 10 * account}-{part:02}" for account in range(30) for part in (1, 2)],
        ["3.1", "3.10"],
        ["3.9", "3.10", "3.11"],
        ["20.04", "20.1", "20.10"],
        [f"{major}.{minor}" for major in range(4) for minor in range(22)],
        ["1", "01"],
        ["today", "now"],
    ],
)
def test_codes_and_versions_are_levels_apart(texts):
    assert fitted(texts * 3).columns_.loc["d", ["kind", "levels"]].tolist() == [
        "category",
        len(texts),
    ]
    assert len(np.unique(encoded(texts * 3), axis=0)) == len(texts)


def test_a_new_version_is_no_old_one():
    assert encoded(["3.1", "3.10", "3.1", "3.2"])[:, 0].tolist() == [1, 0, 1, 0]
    versions = ["3.1", "3.2", "3.10"] * 2
    assert not encoded(versions, ["3.20"]).any()
    with pytest.raises(ValueError, match=r"may be the level '3\.1' or '3\.10'"):
        encoded(versions, [3.1, 3.2])


@pytest.mark.parametrize(
    "texts",
    [["1.5", "2.25", "2", "1.125"], ["1.50", "2.25", "3.00"], ["1.200", "3.450"], ["0", "0.125"]],
)
def test_plain_decimals_stay_numbers(texts):
    assert_array_equal(encoded(texts * 3)[:, 0], np.array(texts * 3, float))


CLOCKS = [f"{hour:02}:30:00" for hour in range(24)] * 2
DAYS = list(TIMES.strftime("%Y-%m-%d"))


@pytest.mark.parametrize(
    ("clean", "stray"),
    [
        (["950", "300", "720"] * 9, "1.200"),
        (["950", "3000", "720"] * 9, "1.200"),
        (CLOCKS, "90"),
        (CLOCKS, "1,5 h"),
        (CLOCKS, "1:30:00 PM"),
        (DAYS, "today"),
        (DAYS[:3] * 9, " now"),
        (DAYS, "2019"),
        (list(TIMES.strftime("%d/%m/%Y")), "today"),
    ],
)
def test_a_value_with_two_meanings_is_refused_wherever_it_stands(clean, stray):
    for column, new in (([stray, *clean], None), ([*clean, stray], None), (clean, [stray])):
        with pytest.raises(ValueError, match=f"column 'd' of X .*'{stray}'"):
            encoded(column, new)


@pytest.mark.parametrize(
    "texts",
    [
        [f"USD {own}" for own in AMOUNTS],
        [f"EUR{own:,}" for own in AMOUNTS],
        [f"R$ {own}" for own in AMOUNTS],
        [f"day {own}" for own in range(300)],
        TIMES.strftime("%d-%b-%y %I:%M %p"),
        TIMES.strftime("%B %dth, %Y"),
        TIMES.strftime("%Y-%m-%d %H:%M") + np.where(TIMES.month > 6, " EDT", " EST"),
    ],
)
def test_amounts_and_dates_that_cannot_be_read_are_refused(texts):
    with pytest.raises(ValueError, match="column 'd' of X seems to hold numbers or dates"):
        fitted(texts)


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(
    "spelling", ["about {} units", "shillings {:,}", "lot 7, {} crates", "t={}e-3"]
)
def test_text_that_counts_for_nothing_must_not_predict_y(kind, spelling):
    X = F.assign(d=[spelling.format(own) for own in AMOUNTS])
    models = [Untouchable(), "gaussian_nb" if kind in CLASSIFIERS else "ridge"]
    for y in (AMOUNTS + 200 * Y, np.abs(AMOUNTS - 4000.0)):
        with pytest.raises(ValueError, match=r"column 'd' of X .*its digits predict y"):
            answers(kind, X, y, X, {"estimators": models})


def test_identifiers_pass_that_check():
    assert fitted([f"about {own} units" for own in AMOUNTS], Y).columns_.loc["d", "levels"] < 10
    # Serial numbers follow y in any sorted file, and in any sample of it.
    rows = RANDOM.permutation(400)[:300]
    for spelling in ("H{}", "INV-2020-{:04}"):
        assert fitted([spelling.format(row) for row in rows], rows).columns_["levels"].sum() == 0


def arrow_forms(column):
    table = pa.table({"a": F["a"].to_numpy(), "d": column})
    return table, table.to_batches()[0], table.to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_arrow_views_are_text_and_dictionaries_are_categories(kind):
    frame, views = F[["a"]].assign(d=TOWNS), pa.array(TOWNS.tolist(), pa.string_view())
    y, codes = Y + 9 * (TOWNS == "Ely"), np.unique(TOWNS, return_inverse=True)[1]
    expected = answers(kind, frame, y, frame)
    columns = [
        views,
        pa.array(10 * codes).dictionary_encode(),
        pa.DictionaryArray.from_arrays(codes, pa.array(["Ayr", "Ely", "Rye"], pa.string_view())),
    ]
    tables = [table for column in columns for table in arrow_forms(column)]
    for table in [*tables, pl.from_arrow(tables[0])]:
        assert_allclose(answers(kind, table, y, table), expected, atol=1e-9)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_labels_and_predictions_may_be_arrow_views(kind):
    frame = arrow_forms(pa.array(TOWNS.tolist(), pa.string_view()))[2]
    model = quick(kind).fit(frame[["d"]], frame["d"], as_predictions=True)
    assert model.score(frame[["d"]], frame["d"]) == 1
    assert_array_equal(model.predict([frame["d"]]), TOWNS)


def test_other_arrow_encodings_are_read_by_their_values():
    runs = pc.run_end_encode(pa.array(np.sort(TOWNS)))
    gaps = pa.array([10, 20, None] * 100).dictionary_encode()
    days = pa.array(DAYS, pa.string_view())
    cases = (runs, np.sort(TOWNS)), (gaps, ["x", "y", None] * 100), (days, DAYS)
    dates = pa.array(TIMES.date, pa.date32())
    for column, plain in (*cases, (dates, DAYS), (dates.dictionary_encode(), DAYS)):
        for table in arrow_forms(column):
            assert_array_equal(TableEncoder().fit_transform(table)[:, 1:], encoded(plain))


def test_a_nested_polars_column_is_named():
    with pytest.raises(ValueError, match="column 'd' of X holds nested values"):
        TableEncoder().fit(pl.DataFrame({"d": [{"a": 1, "b": 2}] * 9}))
