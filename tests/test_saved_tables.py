"""Tables as people really save them."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest

import jaxmix as jm
from jaxmix.cli import main

INF = np.inf
TABLES = Path(__file__).with_name("tables")
CASES = json.loads((TABLES / "expected.json").read_text(encoding="utf-8"))


def listed(bins):
    return np.column_stack([bins.lower, bins.upper, bins.count])


def read(text, **options):
    return listed(jm.read_bins(io.StringIO(text.replace(" / ", "\n")), **options))


@pytest.mark.parametrize(
    "case", [case for case in CASES if "--y" not in case["flags"]], ids=lambda case: case["file"]
)
def test_known_readings(case, capsys):
    status = main(["bins", str(TABLES / case["file"]), "--json", *case["flags"]])
    out, err = capsys.readouterr()
    assert err.count("\n") == 1
    if "error" in case and (status or not case.get("either")):
        assert status == 2 and any(word in err.lower() for word in case["error"]), err
        return
    assert status == 0, err
    actual, expected = (
        result.get("groups") or {"": result["bins"]} for result in (json.loads(out), case)
    )
    assert list(actual) == list(expected)
    for name, bins in expected.items():
        np.testing.assert_allclose(np.array(actual[name], float), np.array(bins, float), rtol=1e-6)


def test_cells_beyond_a_detection_limit_are_censored():
    (case,) = (case for case in CASES if "--y" in case["flags"])
    ends = jm.read_rows(TABLES / case["file"], y="nitrate").ends
    np.testing.assert_array_equal(
        np.where(np.isinf(ends), np.nan, ends), np.array(case["bins"], float)[:, :2]
    )


def test_exports_of_statistics_offices(real_data):
    years = jm.read_bins(real_data / "raw/statline_car_weights.csv", by="Perioden")
    for year, bins in jm.read_bins(real_data / "car_weights_by_year.csv", by="year").items():
        np.testing.assert_array_equal(listed(years[year]), listed(bins))
    path = real_data / "raw/census_income.csv"
    totals = pd.read_csv(path, skiprows=1, index_col="Id2")["Estimate; Total:"]
    for by in ("Id2", "GEO.id2"):
        areas = jm.read_bins(path, wide=True, by=by, rounding="down")
        for name, total in totals[totals > 0].items():
            assert len(areas[name]) == 16 and areas[name].total == total
    assert areas[name].upper[[0, 1, -1]].tolist() == [10_000, 15_000, INF]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("length,freq / 20,4 / 22,9 / Inf,5", {}, [[-INF, 20, 4], [20, 22, 9], [22, INF, 5]]),
        (
            "dose,isolates / ≤0.06,3 / 0.12,5 / 0.25,8 / 0.5,1 / >0.5,2",
            {},
            [[-INF, 0.06, 3], [0.06, 0.12, 5], [0.12, 0.25, 8], [0.25, 0.5, 1], [0.5, INF, 2]],
        ),
        (
            "Sieve (mm),Retained (g) / 2,1.5 / 0.5,20.25 / Pan,3",
            {"shares": True},
            [[0, 0.5, 3], [0.5, 2, 20.25], [2, INF, 1.5]],
        ),
        ("children,homes / 0,9 / 1,7 / 2+,4", {}, [[0, 0.5, 9], [0.5, 1.5, 7], [1.5, INF, 4]]),
        ("eggs,nests / 1,9 / 2,7 / 3,4", {}, [[0.5, 1.5, 9], [1.5, 2.5, 7], [2.5, 3.5, 4]]),
        (
            "size,n / <5,2 / <10,9 / <20,10",
            {"cumulative": True},
            [[-INF, 5, 2], [5, 10, 7], [10, 20, 1]],
        ),
        ("from,n / 0,10 / 5,8 / 10,1", {"cumulative": True}, [[0, 5, 2], [5, 10, 7], [10, INF, 1]]),
        ("0-5,7 / 5-10,3", {}, [[0, 5, 7], [5, 10, 3]]),
        (
            "age,n / <18,1 / 18-64,2 / 65+,3",
            {"rounding": "down"},
            [[-INF, 18, 1], [18, 65, 2], [65, INF, 3]],
        ),
        (
            "age,n / 0-9,1 / 10-19,2 / over 19,3",
            {"rounding": "down"},
            [[0, 10, 1], [10, 20, 2], [20, INF, 3]],
        ),
        ("pay,n / $10-20k,1 / $20k-$1.5 million,2", {}, [[1e4, 2e4, 1], [2e4, 1.5e6, 2]]),
        ("kg;n / 0-1;1.250 / 1-2;866", {"decimal": ","}, [[0, 1, 1250], [1, 2, 866]]),
        ("min,max,n / 0,5,1 / 5,9,2 / Total,,3", {}, [[0, 5, 1], [5, 9, 2]]),
    ],
)
def test_short_forms(text, options, expected):
    np.testing.assert_allclose(read(text, **options), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("range,n / 0-4,1 / 05-Sep,2 / Oct-14,3 / 15-19,4", "row 2.* a date"),
        ("range,n / 0-4,1 / 2024-05-09,2 / 15-19,4", "row 2.* a date"),
        ("weight,n / 0-500 g,1 / 500 g - 1 kg,2 / 1-2 kg,2", "mixes the units g and kg"),
        ("wait,n / under 6 months,1 / 6-12 years,2", "mixes the units"),
        ("rent;n / unter 1.000;1 / 1.000 - 2.000;2", "thousands or decimals"),
        ("range,share / 0-5,40% / 5-9,60%", "percentages.*--total"),
        ("size,n / 5,1 / 10,2 / 15,1", "--upper.*--midpoint"),
        ("from,until,n / 0,4,1 / 5,9,2", "cannot find the classes"),
        ("mid,n / 5,1 / 10,2 / 18,1", "evenly spaced"),
    ],
)
def test_what_is_unclear_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_tables_in_memory_and_in_other_files(tmp_path):
    values = np.random.default_rng(0).uniform(0, 30, 200)
    count, edges = np.histogram(values, [0, 2.5, 10, 30])
    classes = pd.Series(pd.cut(values, edges))
    frame = pd.DataFrame({"class": pd.IntervalIndex.from_breaks(edges), "n": count})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.astype({"class": str}).to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    sources = [
        (count, edges),
        classes.value_counts(),
        classes.value_counts().reset_index(),
        frame,
        frame.set_index("class"),
        pyarrow.Table.from_pandas(frame),
        polars.Series(values).hist(list(edges)),
        tmp_path / "t.parquet",
        tmp_path / "t.xlsx",
    ]
    for source in sources:
        assert listed(jm.read_bins(source)).tolist() == np.c_[edges[:-1], edges[1:], count].tolist()


def test_an_open_class_meets_a_neighbour_with_decimals():
    found = read("size,n / 1.0-1.9,1 / 2.0-2.9,2 / over 3.0,3")
    np.testing.assert_allclose(found, [[0.95, 1.95, 1], [1.95, 2.95, 2], [2.95, INF, 3]])


def test_a_wide_table_of_single_values():
    found = jm.read_bins(io.StringIO("site,1,2,3\nA,5,6,7\nB,1,0,2"), wide=True, by="site")
    assert listed(found["B"]).tolist() == [[0.5, 1.5, 1], [1.5, 2.5, 0], [2.5, 3.5, 2]]


def test_standard_input():
    command = [sys.executable, "-m", "jaxmix", "bins", "-", "--json"]
    done = subprocess.run(command, input=b"range;n\n0-1,5;4\n1,5-3;2\n", capture_output=True)
    assert json.loads(done.stdout) == {"bins": [[0, 1.5, 4], [1.5, 3, 2]]}
    assert b"classes from 'range', counts from 'n'; decimal commas" in done.stderr


STYLES = [
    ("under {}", "{}-{}", "{}+"),
    ("< {} kg", "{} \u2013 {} kg", "≥ {} kg"),
    ("Less than ${}", "${} to ${}", "${} or more"),
    ("minder dan {} m²", "{} tot {} m²", "{} m² en meer"),
    ("unter {} €", "{} bis unter {} €", "{} € und mehr"),
    ("Moins de {} km", "De {} à moins de {} km", "{} km ou plus"),
    ("Menos de {} años", "De {} a {} años", "Más de {} años"),
    ("(-inf; {}]", "({}; {}]", "({}; inf)"),
]


def saved(rng, rows, separator):
    """With any line ends, encoding, letter case, titles, blank rows and footnotes."""
    rows = [[cell.upper() for cell in rows[0]], *rows[1:]] if rng.integers(2) else list(rows)
    if rng.integers(2):
        rows.insert(rng.integers(2, len(rows)), [""] * rng.integers(1, 3))
    rows = [["Table 3: the spring survey"], [""]] * rng.integers(2) + rows
    rows += [[""], ["Source: a simulation, 2027."]] * rng.integers(2)
    quoted = [[f'"{cell}"' if separator in cell else cell for cell in row] for row in rows]
    text = rng.choice(["\n", "\r\n", "\r"]).join(separator.join(row) for row in quoted)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    return io.BytesIO(text.encode("utf-8" if "≥" in text else encoding))


@pytest.mark.parametrize("seed", range(4))
def test_any_style_reads_back_the_same(seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        separator = rng.choice([",", ";", "\t"])
        mark, group = (
            (",", rng.choice(["", ".", " "])) if separator == ";" else (".", rng.choice(["", ","]))
        )
        unit = rng.choice([1, 100])
        edges = unit * (np.cumsum(rng.integers(1, 9, 7)) - rng.integers(20)) + 0.25
        texts = [f"{edge:_.2f}".replace(".", mark).replace("_", group) for edge in edges]
        first, middle, last = STYLES[rng.integers(len(STYLES))]
        labels = [
            first.format(texts[0]),
            *map(middle.format, texts, texts[1:]),
            last.format(texts[-1]),
        ]
        count = rng.integers(1, 5000, len(labels))
        rows = [
            [label, f"{n:_}".replace("_", group)] for label, n in zip(labels, count, strict=True)
        ]
        rows = [rows[i] for i in rng.permutation(len(rows))] + [
            ["Total", str(count.sum())]
        ] * rng.integers(2)
        file = saved(rng, [["Class", "Cases"], *rows], separator)
        expected = np.c_[np.r_[-INF, edges], np.r_[edges, INF], count]
        np.testing.assert_array_equal(listed(jm.read_bins(file)), expected, str(file.getvalue()))

        y = rng.normal(size=12).round(2)
        rows = [[f"{value}".replace(".", mark), f"site é{i % 2}"] for i, value in enumerate(y)]
        found = jm.read_rows(file := saved(rng, [["Speed", "Site"], *rows], separator), y="speed")
        np.testing.assert_array_equal(found.y, y, str(file.getvalue()))
        assert found.covariates.iloc[-1, 0] == "site é1"


@pytest.mark.slow
def test_any_text_gives_bins_or_a_clear_message():
    rng = np.random.default_rng(0)
    pieces = [
        *'0159-.,;\t\n\n"(]<+$% e',
        "inf",
        "to",
        "Total",
        "lower",
        "count",
        "1e999",
        "\0",
        "é",
    ]
    samples = [(TABLES / case["file"]).read_bytes() for case in CASES]
    outcomes = set()
    for trial in range(600):
        content = "".join(rng.choice(pieces, rng.integers(60))).encode()
        if trial % 3:
            sample = samples[rng.integers(len(samples))]
            place = rng.integers(len(sample))
            content = sample[:place] + content[:3] + sample[place + rng.integers(4) :]
        try:
            outcomes.add(type(jm.read_bins(io.BytesIO(content))))
        except jm.InputError:
            outcomes.add(jm.InputError)
    assert outcomes == {jm.Bins, jm.InputError}


def test_a_row_file_keeps_every_observation():
    def rows(text, **options):
        return jm.read_rows(io.StringIO(text.replace(" / ", "\n")), **options)

    assert rows("1.5 / 2 / 3").y.tolist() == [1.5, 2, 3]
    assert rows("day,y / Mon,1 / Tue,2 / Total,3", y="y").y.tolist() == [1, 2]
    assert rows("y,x / (mph),(%) / 1,5 / 2,6", y="y").y.tolist() == [1, 2]
    for text in (
        "y / 1 / 2 / NA",
        "y / 1 / 2 / high",
        "g,y / a,1 / b,2 / c,",
        "y;x / 1,250;1 / 2,500;2",
    ):
        with pytest.raises(ValueError, match=r"row [13]"):
            rows(text, y="y")


def test_limits_are_refused_before_the_memory_is_taken(tmp_path):
    with open(tmp_path / "huge.csv", "wb") as file:
        file.truncate(2 * 10**9)
    with pytest.raises(ValueError, match="limit of 1,000 MB"):
        jm.read_rows(tmp_path / "huge.csv")
    with pytest.raises(ValueError, match="up to 20,000 bins"):
        jm.read_bins(np.histogram([0, 1], 30_000))
    x = np.arange(50_000.0)
    data = jm.read_rows({"y": x % 7, "x": x, "id": [f"n{i}" for i in x]}, y="y")
    for formula in (
        "~ id",
        "~ bs(x, df=40000)",
        "~ (a+b+c+d+e+f+g+h)**9",
        "~ " + "*".join("abcdefghijklmnopqrst"),
    ):
        with pytest.raises(ValueError, match="limit of 200 terms"):
            jm.Mixture(2, loc=formula).fit(data)
