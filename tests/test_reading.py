import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest

import jaxmix as jm

INF = np.inf


@pytest.fixture
def csv(tmp_path):
    def write(text):
        path = tmp_path / "table.csv"
        path.write_bytes(text.replace(" / ", "\n").encode())
        return path

    return write


def listed(bins):
    return np.column_stack([bins.lower, bins.upper, bins.count])


@pytest.mark.parametrize(
    ("text", "rounding", "expected"),
    [
        ("0,5,7 / 5,10,3", "nearest", [[0, 5, 7], [5, 10, 3]]),
        ("5,,1 / ,2,4 / 2,5,9", "nearest", [[-INF, 2, 4], [2, 5, 9], [5, INF, 1]]),
        ("-inf,0,4 / 0,Inf,9", "down", [[-INF, 0, 4], [0, INF, 9]]),
        ("0,450,9 / 451,550,3", "nearest", [[0, 450.5, 9], [450.5, 550.5, 3]]),
        ("0,450,9 / 451,550,3", "exact", [[0, 450, 9], [451, 550, 3]]),
        ("0,450000,9 / 451000,550000,3", "nearest", [[0, 450500, 9], [450500, 550500, 3]]),
        ("10,14,9 / 15,19,3 / 20,,1", "down", [[10, 15, 9], [15, 20, 3], [20, INF, 1]]),
        ("1.0,1.9,4 / 2.0,2.9,2", "nearest", [[0.95, 1.95, 4], [1.95, 2.95, 2]]),
        ("3,3,4 / 4,4,2", "nearest", [[2.5, 3.5, 4], [3.5, 4.5, 2]]),
        ("0,5,1 / 10,15,2", "nearest", [[0, 5, 1], [5, 10, 0], [10, 15, 2]]),
        ("1,4,1 / 5,8,2 / 13,16,3", "down", [[1, 5, 1], [5, 9, 2], [9, 13, 0], [13, 17, 3]]),
    ],
)
def test_edges(csv, text, rounding, expected):
    bins = jm.read_bins(csv("lower,upper,count / " + text), rounding=rounding)
    np.testing.assert_allclose(listed(bins), expected)
    if rounding != "exact":
        assert (bins.upper[:-1] == bins.lower[1:]).all()


def test_a_missing_class_is_noted(csv):
    bins = jm.read_bins(csv("lower,upper,count / 0,5,1 / 5,10,1 / 15,20,2"))
    assert "no row for 10 to 15: taken as empty" in bins.notes


@pytest.mark.parametrize(
    "header", ["\ufeffLower, Upper ,COUNT", "bin_min,bin_max,n", "From,To,Frequency"]
)
def test_usual_names(csv, header):
    bins = jm.read_bins(csv(header + "\r\n0,1,3\r\n1,2,4.0\r\n\r\n"))
    assert listed(bins).tolist() == [[0, 1, 3], [1, 2, 4]]


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, polars.DataFrame, pyarrow.table])
def test_table_libraries(kind):
    columns = {"a": [0.0, 1.0], "b": [1.0, None], "c": [3, 4]}
    bins = jm.read_bins(kind(columns), lower="a", upper="b", count="c")
    assert listed(bins).tolist() == [[0, 1, 3], [1, INF, 4]]
    assert jm.read_rows(kind(columns), y="c").y.tolist() == [3, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lower,upper,count / 0,5,1 / 4,8,1", "0 to 5 and 4 to 8 overlap"),
        ("lower,upper,count / 0,5,1 / 9,5,1", "row 2: the lower edge 9"),
        ("lower,upper,count / 0,5,-7 / 5,9,1", "negative count -7"),
        ("lower,upper,count / 0,5,6.4 / 5,9,1", "6.4, which is not a whole number"),
        ("lower,upper,count / 0,5,1 / 5,9,", "'count' is blank or missing in row 2"),
        ("lower,upper,count / 0,five,1", "row 1: 'five' is not a class"),
        ("lower,upper,count / 0,5,0 / 5,9,0", "counts are zero"),
        ("lower,upper,count / 0,5,1 / 0,5,2", "more than once.*--by"),
        ("lower,upper,count / 0,10,1 / 10,20,1 / 21,30,1", "gap from 20 to 21"),
        ("lower,upper,count / 0,5,1,200 / 5,9,2,400", "more commas"),
        ("lower,upper,n,count / 0,5,1,1", "could each be the count"),
        ("a,b,c / 0,5,1", "cannot find the classes.*'a', 'b', 'c'"),
        ("lower,upper,count", "no rows"),
        ("", "cannot read"),
    ],
)
def test_bad_tables(csv, text, message):
    with pytest.raises(ValueError, match=message):
        jm.read_bins(csv(text))


def test_groups_keep_their_names_and_their_errors_apart(csv):
    text = "site,lower,upper,count / NA,0,1,3 / 07,0,1,-1 / NA,1,2,4 / 7,0,1,5"
    groups = jm.read_bins(csv(text), by="site")
    assert list(groups) == ["NA", "07", "7"]
    assert groups["NA"].count.tolist() == [3, 4]
    with pytest.raises(ValueError, match="negative"):
        groups["07"]
    assert list(jm.read_rows(csv("id,y / 12,1 / 3,2 / 12,5"), y="y", by="id")) == [12, 3]


def test_bins_mend_edges_that_miss_by_a_rounding_error():
    lower = np.arange(-10, 10) * 0.1
    bins = jm.Bins(lower, lower + 0.1, np.ones(20))
    assert (bins.upper[:-1] == bins.lower[1:]).all()


@pytest.mark.parametrize("bad", [np.nan, INF, "n/a"])
def test_no_row_is_dropped(bad):
    with pytest.raises(ValueError, match=r"'speed'.* row 2"):
        jm.read_rows(pd.DataFrame({"speed": [1.0, bad, 3.0]}), y="speed")


def test_a_misspelt_column_gets_a_hint():
    with pytest.raises(ValueError, match="did you mean 'speed'"):
        jm.read_rows({"speed": [1, 2]}, y="sped")


def test_the_recording_step():
    rng = np.random.default_rng(0)
    whole = rng.normal(50, 4, 2000).round()
    assert jm.read_rows({"y": whole / 10}).step == pytest.approx(0.1)
    assert jm.read_rows({"y": np.append(whole, [50.01, 48.5])}).step == 1
    assert jm.read_rows({"y": np.append(np.zeros(900), rng.normal(9, 1, 99))}).step < 0.01


def test_the_step_of_significant_figures_is_the_finest():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(5, 0.3, 3000), rng.lognormal(7, 1, 3000)]
    assert jm.read_rows({"y": [float(f"{v:.2g}") for v in values]}).step == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["0,10", "10,11", "11,25"], [[0, 10, 1], [10, 11, 0], [11, 25, 1]]),
        (["0,9", "10,19", "20,29"], [[0, 9.5, 1], [9.5, 19.5, 0], [19.5, 29.5, 1]]),
    ],
)
def test_a_group_may_leave_out_its_empty_classes(csv, classes, expected):
    lines = [f"01,{edges},1" for edges in classes] + [f"1,{edges},1" for edges in classes[::2]]
    groups = jm.read_bins(csv(" / ".join(["SITE,lower,upper,count", *lines])), by="site")
    assert listed(groups["1"]).tolist() == expected


def test_categories_stay_categories():
    for table in (
        {"y": [1, 2], "g": pd.Categorical([3, 4])},
        polars.DataFrame({"y": [1, 2], "g": polars.Series(["3", "4"], dtype=polars.Categorical)}),
        polars.DataFrame(
            {"y": [1, 2], "g": polars.Series(["3", "4"], dtype=polars.Enum(["4", "3"]))}
        ),
    ):
        assert jm.read_rows(table, y="y").covariates["g"].dtype == "category"
