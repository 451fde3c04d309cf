"""Exports of offices, instruments and spreadsheets: read rightly, or refused with the cause."""

import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import jaxmix as jm
from jaxmix.cli import main
from jaxmix.data.formulas import build_design

INF = np.inf


def create_file(text):
    return io.StringIO(text.replace(" / ", "\n"))


def to_array(bins):
    return np.column_stack([bins.lower, bins.upper, bins.count])


def create_workbook(sheets, merged=()):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    workbook.save(file)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (
            "ikä,n / alle 5,1 / 5-9,2 / yli 9,3",
            {"relabel": {"alle 5": "<5", "yli 9": "10+"}, "rounding": "down"},
            [[-INF, 5, 1], [5, 10, 2], [10, INF, 3]],
        ),
        ("size,n / Small (0-5),1 / Large (5-9),2", {}, [[0, 5, 1], [5, 9, 2]]),
        (
            "kids,n / 0 children,4 / 1 child,2 / 2 children,1",
            {},
            [[0, 0.5, 4], [0.5, 1.5, 2], [1.5, 2.5, 1]],
        ),
        (
            "age,n / Y_LT1,4 / Y1,2 / Y2,1 / Y_GE3,5",
            {"rounding": "down"},
            [[-INF, 1, 4], [1, 2, 2], [2, 3, 1], [3, INF, 5]],
        ),
        ("sales,n / 0-500K,1 / 500K-2M,2 / 2M+,3", {}, [[0, 5e5, 1], [5e5, 2e6, 2], [2e6, INF, 3]]),
        ("T,n / 250-300K,1 / 300-350K,2", {}, [[250, 300, 1], [300, 350, 2]]),
        ("change,n / -1,4 / 0,2 / 1-2,1", {}, [[-1.5, -0.5, 4], [-0.5, 0.5, 2], [0.5, 2.5, 1]]),
        ("edge,count / 0, / 5,1 / 8,2", {}, [[0, 5, 1], [5, 8, 2]]),
        ("size  count /   1   904 /   2   730", {}, [[0.5, 1.5, 904], [1.5, 2.5, 730]]),
        ("age|n / 0-5|1 / 5-9|2", {}, [[0, 5, 1], [5, 9, 2]]),
        ("sep=; / age;n / 0-5;1 / 5-9;2", {}, [[0, 5, 1], [5, 9, 2]]),
        (
            "Area,North / Fuel,All / Age,2024 / ,Cars / All ages,3 / 0-5,1 / 5-9,2",
            {},
            [[0, 5, 1], [5, 9, 2]],
        ),
        ("Length,Count / mm,n / 0-5,1 / 5-9,2", {}, [[0, 5, 1], [5, 9, 2]]),
        ("a,x,n / 1,0-5,1 / 1,5-9,2 / 2,0-5,7", {"where": {"a": 1}}, [[0, 5, 1], [5, 9, 2]]),
        ("x,n / 0-5,9 / 5-9,9 /  / x,m / 0-5,1 / 5-9,2", {"rows": "5:"}, [[0, 5, 1], [5, 9, 2]]),
        (
            "x,n / 0-5,1 / 5-9,2 /  / # more / y,m / 0-5,8 / 5-9,8",
            {"count": "n"},
            [[0, 5, 1], [5, 9, 2]],
        ),
        (
            "x,n / 0-9,15 / 0-4,5 / 5-9,10 / 10+,1",
            {"rounding": "down"},
            [[0, 5, 5], [5, 10, 10], [10, INF, 1]],
        ),
        (
            "mm,% passing / 4,90 / 2,50 / 1.2,20",
            {"shares": True, "cumulative": True},
            [[-INF, 1.2, 20], [1.2, 2, 30], [2, 4, 40], [4, INF, 10]],
        ),
        (
            "le,count / 1,4 / 2,6 / +Inf,7",
            {"cumulative": True},
            [[-INF, 1, 4], [1, 2, 2], [2, INF, 1]],
        ),
        ("x,n / 0-5,1 / 5-9,2 /  / x,n / 9-12,3", {}, [[0, 5, 1], [5, 9, 2], [9, 12, 3]]),
        ('x,n,note / 0-5,1,"two / lines" / 5-9,2,', {}, [[0, 5, 1], [5, 9, 2]]),
        (
            "id,M: 0-5,M: 5-9,F: 0-5,F: 5-9 / a,1,2,3,4",
            {"wide": True, "count": ["M", "F"]},
            [[0, 5, 4], [5, 9, 6]],
        ),
    ],
)
def test_forms_that_are_read(text, options, expected):
    np.testing.assert_allclose(to_array(jm.read_bins(create_file(text), **options)), expected)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("age,n / 0-4,1 / 5-9,2 / 10 ja yli,3", {}, "row 3.*'10 ja yli'.*--relabel"),
        ("age,n / 0-4,1 / 5-9,2 / yli 9,0", {}, "'yli'"),
        ("age,n / 0-4세,1 / 5-9세,2 / 10세 이상,3", {}, "10세 이상"),
        ("age,n / 0-4,1 / 5-9,2 / 10↑,3", {}, "10↑"),
        ("age,n / 0-4,1 / 5-9,2 / 10-14 and over,3", {}, "'over'"),
        ("pay,n / 0-5000,1 / 5000-9000,2 / 1 lakh or more,3", {}, "'lakh'"),
        ("id,alle 5,5-9,10-14 / a,1,2,3", {"wide": True}, "alle 5"),
        ("x,n / 0-9,19 / 0-4,5 / 5-9,10", {}, "overlaps 2 finer ones"),
        ("x,cumulative / 0-5,1 / 5-9,3", {}, "--cumulative"),
        ("mm,g / 2,1.5 / 1,5.5 / 0.5,9.5", {"shares": True}, "--sieves"),
        ("x,n / 0-5,1 / 5-9,2 / ,12 kg", {}, "row 3"),
        ("x,n / 0-5,1 / 5-9,2", {"where": "x=7"}, "no row has x = '7'"),
        ("x,n / 0-5,1 / 5-9,2", {"rows": "9:2"}, "rows takes"),
        ("x,n / 0-5,1 / 5-9,2", {"sheet": "A"}, "is for a workbook"),
    ],
)
def test_forms_that_are_refused(text, options, message):
    with pytest.raises(jm.InputError, match=message):
        jm.read_bins(create_file(text), **options)


@pytest.mark.parametrize("quoted_rows", [(100, 600), (100,), (2999,), (100, 101)])
def test_a_stray_quote_hides_no_rows(quoted_rows):
    lines = [f"{i},{chr(34) * (i in quoted_rows)}note" for i in range(1, 3001)]
    with pytest.raises(jm.InputError, match=f"quote.* row {quoted_rows[0] + 1} of the file"):
        jm.read_rows(io.StringIO("\n".join(["y,note", *lines])), y="y")


def test_a_long_row_in_the_middle_is_not_cut_short():
    lines = [f"{i},1" + ",5" * (i == 5000) for i in range(20_000)]
    with pytest.raises(jm.InputError, match="more commas"):
        jm.read_rows(io.StringIO("\n".join(["y,x", *lines])), y="y")


@pytest.mark.parametrize(
    ("cell", "merged", "message"),
    [
        ("#REF!", [], "#REF! in cell B3"),
        ("=A3+5", [], "formula.*cell B3"),
        (None, ["B2:B3"], "merged cell B2:B3"),
        (None, ["A3:B3"], "merged cell A3:B3"),
    ],
)
def test_a_workbooks_unreadable_cell_is_no_open_end(cell, merged, message):
    sheets = {"Sheet": [["lower", "upper", "count"], [0, 5, 1], [5, cell, 2]]}
    for read in (jm.read_bins, lambda file: jm.read_rows(file, lower="lower", upper="upper")):
        with pytest.raises(jm.InputError, match=message):
            read(create_workbook(sheets, merged))


def test_a_merged_cell_names_each_row_of_its_group():
    rows = [["year", "size", "n"], [2023, "0-5", 1], [None, "5-9", 2], [2024, "0-5", 3]]
    assert jm.read_bins(create_workbook({"A": rows}, ["A2:A3"]), by="year")[2023].total == 3


def test_the_one_sheet_with_a_table_is_read():
    table = [["size", "n"], ["0-5", 1], ["5-9", 2]]
    sheets = {"About": [["Notes"], ["Year", 2024]], "Data": table}
    assert jm.read_bins(create_workbook(sheets)).total == 3
    with pytest.raises(jm.InputError, match="'Data', 'Copy' each hold a table"):
        jm.read_bins(create_workbook(sheets | {"Copy": table}))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("length, cm / 1,5 / 2,75", {"decimal": ","}, [1.5, 2.75]),
        ("length / 1,5 / 2,75 / 3", {}, [1.5, 2.75, 3]),
        ("a,b / 1,5 / 2,75", {"y": "b"}, [5, 75]),
        ("a b / 1 500 / 2 750", {"y": "b"}, [500, 750]),
        ("net weight / 1 500 / 2 750", {}, [1500, 2750]),
        ('a,b / "1,5",x / "2,75",y', {"y": "a", "decimal": ","}, [1.5, 2.75]),
        ("g;y / a;<0,5 / b;<0,5 / c;2", {"y": "y"}, [0.5, 0.5, 2]),
    ],
)
def test_separators_in_rows(text, options, expected):
    assert jm.read_rows(create_file(text), **options).y.tolist() == expected


def test_columns_in_memory_are_aligned():
    y, x = pd.Series([1, 2, 3], list("abc")), pd.Series([30, 10, 20], list("cab"))
    data = jm.read_rows({"y": y, "x": x}, y="y")
    assert (10 * data.y).tolist() == data.covariates["x"].tolist()
    bins = jm.read_bins({"edges": [0, 5, 8, 9], "counts": [1, 2, 3]})
    assert to_array(bins).tolist() == [[0, 5, 1], [5, 8, 2], [8, 9, 3]]


@pytest.mark.parametrize(
    "style",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d.%m.%Y",
        "%m/%d/%Y",
        "%d/%m/%y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%d/%m/%Y %H:%M",
        None,
    ],
)
def test_dates_in_any_spelling(style):
    dates, file = pd.to_datetime(["2024-01-02", "2024-03-25", "2024-12-05"]), io.BytesIO()
    table = pd.DataFrame({"date": dates.strftime(style) if style else dates, "y": [1.5, 2, 3]})
    table.to_csv(file, index=False) if style else table.to_excel(file, index=False)
    design = build_design("~ date", jm.read_rows(io.BytesIO(file.getvalue()), y="y").covariates)
    assert design.matrix[:, 1].tolist() == [19724, 19807, 20062]


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["01/02/2024", "03/04/2024"], "day first or month first"),
        (["2024-01-02", "2024-02-31", "2024-03-01"], "row 2.*not a date"),
    ],
)
def test_unclear_dates_are_refused(dates, message):
    table = jm.read_rows({"date": dates, "y": range(len(dates))}, y="y").covariates
    with pytest.raises(jm.InputError, match=message):
        build_design("~ date", table)


def test_the_groups_that_can_be_read_are_shown(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("g,x,n\na,0-5,1\nb,0-5,-1\nc,0-5,2")
    assert main(["bins", str(tmp_path / "t.csv"), "--by", "g", "--json"]) == 3
    out, err = capsys.readouterr()
    assert list(json.loads(out)["groups"]) == ["a", "c"] and "cannot read g b:" in err


TITLES = [
    "Table 3: the spring survey",
    "Issued 2027",
    "Region, North",
    "# run 12",
    "Ages 0-99, by sex",
]
FOOTNOTES = [
    "Source: a simulation, 2027.",
    "1) Without 12 strays",
    "* estimated",
    "© 2027",
    "Notes:",
]
LABEL_STYLES = [
    ("under {}", "{}-{}", "{}+"),
    ("Y_LT{}", "Y{}-{}", "Y_GE{}"),
    ("< {} kg", "{} to <{} kg", "{} kg upwards"),
    ("Mass of (-inf:{})", "Mass of [{}:{})", "Mass of [{}:inf)"),
    ("{}未満", "{}\uff5e{}", "{}以上"),
    ("alle {}", "{}-{}", "{} ja yli"),
    ("poniżej {} lat", "{}-{} lat", "{} lat i więcej"),
]


def write_dialect(rng, header, rows):
    """With any separator, quoting, padding, line ends, encoding, titles and footnotes."""
    separator, is_padded, quote_all = rng.choice(list(",;\t|")), rng.integers(2), rng.integers(2)
    mark = rng.choice([".", ","]) if separator != "," else "."
    rows = [
        [str(c).replace(".", mark) if isinstance(c, float) else str(c) for c in row] for row in rows
    ]
    units = [["", *["(mm)"] * (len(header) - 1)]] * (rng.random() < 0.3)
    titles = [[text] for text in rng.choice(TITLES, rng.integers(4))] + [[""]] * rng.integers(2)
    footnotes = [[""]] * rng.integers(2) + [
        [text] for text in rng.choice(FOOTNOTES, rng.integers(3))
    ]
    lines = [
        separator.join(f'"{c}"' if separator in c or (quote_all and c) else c for c in row)
        + separator * (len(header) - len(row)) * is_padded
        for row in [*titles, header, *units, *rows, *footnotes]
    ]
    text = rng.choice(["\n", "\r\n"]).join(lines) + "\n" * rng.integers(2)
    return text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))


@pytest.mark.parametrize("seed", range(4))
def test_a_random_export_reads_back_the_same_or_is_refused(seed):
    rng, read_count = np.random.default_rng(seed), 0
    for _ in range(100):
        edges = np.cumsum(rng.integers(1, 30, rng.integers(3, 9))) + 12
        first, middle, last = LABEL_STYLES[style := rng.integers(len(LABEL_STYLES))]
        labels = [
            first.format(edges[0]),
            *map(middle.format, edges, edges[1:]),
            last.format(edges[-1]),
        ]
        counts, extra = rng.integers(1, 900, len(labels)), rng.integers(2)
        rows = [[label, n, *["ok"] * extra] for label, n in zip(labels, counts, strict=True)]
        rows = [["Total", counts.sum(), *["ok"] * extra]] * rng.integers(2) + rows
        content = write_dialect(rng, ["Class", "Cases", *["Flag"] * extra], rows)
        try:
            actual = to_array(
                jm.read_bins(io.BytesIO(content), count=[None, "cases"][rng.integers(2)])
            )
        except jm.InputError:
            assert style >= 5, content
            continue
        read_count += 1
        np.testing.assert_array_equal(
            actual, np.c_[np.r_[-INF, edges], np.r_[edges, INF], counts], str(content)
        )
    assert read_count > 50


@pytest.mark.parametrize("seed", range(4))
def test_as_many_rows_are_read_as_were_written(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        y = rng.normal(50, 9, rng.integers(3, 40)).round(2)
        notes = rng.choice(["", "fine", "see 3, 4; 5", "0-5", "NA", "12"], len(y))
        columns = {
            "Speed": y.tolist(),
            "Note": notes,
            "Day": ["2024-03-05"] * len(y),
            "Id": range(len(y)),
        }
        names = ["Speed", *rng.permutation(list(columns)[1:])[: rng.integers(1, 4)]]
        names = list(rng.permutation(names))
        content = write_dialect(rng, names, list(zip(*map(columns.get, names), strict=True)))
        try:
            actual = jm.read_rows(io.BytesIO(content), y="speed").y
        except jm.InputError as error:
            pytest.fail(f"{error}: {content}")
        np.testing.assert_array_equal(actual, y, str(content))
