import bz2
import csv
import gzip
import lzma
import zipfile
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet

from gpushift import io
from tests.io.samples import DATA, cut

ROWS = [["500012.447", "-35.38", "0.8"], ["499986.9", "1880.376", "2"], ["63.402", "-0.5", "0.266"]] * 3
VALUES = np.array(ROWS, float)


def body(separator=",", decimal=".", form="{}"):
    return "".join(
        separator.join(form.format(cell.replace(".", decimal)) for cell in row) + "\n" for row in ROWS
    )


@pytest.fixture
def read(tmp_path):
    def read(content, *columns, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return io.read_table(path, columns or None, **options)

    return read


CLEAN = "x,y,w\n" + body()
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": "x;y;w\n" + body(";", ","),
    "tabs and decimal commas": "x\ty\tw\n" + body("\t", ","),
    "quoted decimal commas": "x,y,w\n" + body(",", ",", '"{}"'),
    "pipes": "x|y|w\n" + body("|"),
    "aligned by spaces": "   x   y   w\n" + body(" ", form="{:>12}"),
    "spaces after commas": "x, y, w\n" + body(", "),
    "Windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "UTF-16": ("x\ty\tw\n" + body("\t")).encode("utf-16"),
    "title": "Survey export 2026\n\n" + CLEAN,
    "title with a comma": "Survey, site 4\nx;y;w\n" + body(";", ","),
    "padded title and details": "Survey,,\nVersion,3,\n,,\n" + CLEAN,
    "units": "x,y,w\n(m),(ft),(kg)\n" + body(),
    "blank rows": "\nx,y,w\n\n" + body().replace("2\n", "2\n,,\n\n  \n"),
    "separator at each end": "x,y,w\n" + body().replace("\n", ",\n"),
    "comments": "# x y w\n" + body(" ") + "# the end\n",
    "thousands": "x;y;w\n" + body(";", ",").replace("500012", "500.012").replace("1880", "1\u00a0880"),
    "tabs and spaces": "x y w\n" + body("\t").replace("499986.9\t1880.376\t", "499986.9  1880.376 "),
    "true minus": CLEAN.replace("-", "−"),
    "text beside": "name,x,y,note,w\n" + "".join(f'"A; b, c",{x},{y},"two\nlines",{w}\n' for x, y, w in ROWS),
    "pandas index": ",x,y,w\n" + "".join(f"{i},{','.join(row)}\n" for i, row in enumerate(ROWS)),
    "R row names": '"x" "y" "w"\n' + "".join(f'"{i}" {" ".join(row)}\n' for i, row in enumerate(ROWS, 1)),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("columns", [(), (" X", "y ", "W")], ids=["all", "named"])
def test_a_file_as_people_save_it_gives_the_clean_result(read, content, columns):
    table = read(content, *columns)
    np.testing.assert_array_equal(table.values, VALUES)
    assert (table.names, table.missing_rows) == (["x", "y", "w"], 0)


@pytest.mark.parametrize("content", [body(), body(";", ","), "Survey\n" + body(), "\ufeff" + body("\t")])
def test_without_a_header_the_first_row_is_kept(read, content):
    table = read(content, 2, "1", weights=3)
    np.testing.assert_array_equal(table.values, VALUES[:, [1, 0]])
    np.testing.assert_array_equal(table.weights, VALUES[:, 2])
    assert table.names == ["column 2", "column 1"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_accented_names(read, encoding):
    assert read(("Höhe;T °C;w\n" + body(";")).encode(encoding), "HÖHE", "t  °c").names == ["Höhe", "T °C"]


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "#DIV/0!", "-", "inf", " "])
def test_rows_with_missing_values_are_counted(read, gap):
    table = read(f"x,y,note\n{gap},1.5,a\n2.5,3.5,\n{gap},{gap},b\n,,\n4.5,5.5,c\n", "x", "y")
    assert table.values.tolist() == [[2.5, 3.5], [4.5, 5.5]]
    assert (table.complete.tolist(), table.missing_rows) == ([False, True, False, True], 2)


@pytest.mark.parametrize(("label", "place"), [("Total", 9), ("Mean:", 9), ("TOTAL", 0), ("Subtotal", 4)])
def test_a_row_labelled_as_a_total_is_left_out(read, label, place):
    rows = [f"a,{x},{y}\n" for x, y, _ in ROWS]
    rows.insert(place, f"{label},1,2\n")
    with pytest.warns(UserWarning, match=f"total in line {place + 2}"):
        table = read("name,x,y\n" + "".join(rows))
    np.testing.assert_array_equal(table.values, VALUES[:, :2])


def test_a_sum_or_a_grade_is_no_total(read):
    assert io.read_table(DATA / "last_row_is_a_sum.csv").values.ravel().tolist() == [1, 2, 1, 3, 2, 9]
    assert read("grade,x\n" + "Average,1.5\nGood,2.5\nPoor,4.5\n" * 3).missing_rows == 0


@pytest.mark.parametrize("rows", ["x,y\n0.5,1.5\n2.5,3.5\n", "site,y\nA,1.5\nB,3.5\n"])
@pytest.mark.parametrize("note", ["Source: survey, 2026", "\nFrom the survey, 2026\nContact: Ann, 5550123\n"])
def test_a_footnote_with_a_comma_is_no_row(read, rows, note):
    with pytest.warns(UserWarning, match="notes from line .* survey, 2026"):
        assert read(rows + note).values[:, -1].tolist() == [1.5, 3.5]


@pytest.mark.parametrize(
    "rows", ["Up,2009\nAlien: Covenant,2017", "Up, 2009\nAlien: Covenant, 2017", "Up,2009\nThe Post, 2017"]
)
def test_a_last_row_with_a_long_name_is_no_footnote(read, rows):
    assert read("film,year\n" + rows).values.tolist() == [[2009], [2017]]


def test_a_first_row_of_wide_digits_is_no_header(read):
    with pytest.raises(io.FileError, match="column 'price', line 2"):
        read("site,price\nA,\uff19\uff0e\uff12\nB,1.5\nC,2.5\nD,3.5\n")


def test_a_footnote_is_reported(read):
    with pytest.warns(UserWarning, match="Source: survey of 2026"):
        assert len(read(CLEAN + "Source: survey of 2026\n").values) == len(ROWS)


@pytest.mark.parametrize(
    ("content", "option", "settled", "first_row"),
    [
        ("x\n1,5\n2,25\n", 'separator="none"', {"separator": "none"}, [1.5]),
        ("x\n1 234,5\n2 345,25\n", 'separator="none"', {"separator": "none"}, [1234.5]),
        ("x\n1,5\n2,25\n", 'separator="comma"', {"separator": "comma"}, [1, 5]),
        ("x;y\n1.234;5.678\n2.345;6.789\n", "decimal=", {"decimal": "comma"}, [1234, 5678]),
        ("x\ty\n1,234\t5,678\n2,345\t6,789\n", "decimal=", {"decimal": "comma"}, [1.234, 5.678]),
        ("x;y\n1,234;5\n987;6\n", "decimal=", {"decimal": "point"}, [1234, 5]),
        ("0,1\n0.5,0.25\n0.75,0.5\n", "header=1", {"header": 1}, [0.5, 0.25]),
        ("0,1\n0.5,0.25\n0.75,0.5\n", "header=0", {"header": 0}, [0, 1]),
        ("2010,2020\n5,7\n6,8\n", "header=1", {"header": 1}, [5, 7]),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "header=0", {"header": 0}, [1, 5, 2, 5]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, option, settled, first_row):
    with pytest.raises(io.FileError, match=option):
        read(content)
    assert read(content, **settled).values[0].tolist() == first_row


@pytest.mark.parametrize(
    ("content", "columns", "cause"),
    [
        ("", (), "empty"),
        ("x,y\n", (), "no rows of numbers"),
        (CLEAN + "1.5,2", (), "has 2 cells, not 3: is the file cut short"),
        (CLEAN + "1.5;2;3\n", (), "line 11 .* another separator"),
        (CLEAN + "1,5,2,3\n", (), "has 4 cells"),
        (CLEAN + "1.5,12 kg,3\n", (), "'12 kg' in column 'y', line 11"),
        ("x,y,w\n1.5,abc,3\n" + body(), (), "'abc' in column 'y', line 2,"),
        ("x;y\n" + "1,5;2\n" * 4000 + "1.5;2\n", (), "'1.5' in column 'x', line 4,002.*decimal="),
        ("x,y\n5%,1\n0.5,2\n", (), "'0.5' in column 'x', line 3, differs .* in its unit"),
        ("x\n1,5\nNA\n2,5\n", (), "1,5 may be one number or several"),
        ("x,y\n$5,1\n€5,2\n", (), "'€5' in column 'x', line 3, differs .* in its unit"),
        ('n,x\na,1\n"b,2\nc,3\nd",4\ne,5\n', (), "line 3 has a quote that encloses the rows below"),
        ('n,m,x\na,b,1\n"c, d","e,2\nf,g,3\n', (), "line 3 .* check its quotes"),
        ("x y w\n1 2 3\n4 5\n6 7 8\n9 8 7\n", (), "line 3 .* which cell is missing"),
        ("x\nabout 67\n1.5\n2.5\n", (), "'about 67' in column 'x', line 2,"),
        (CLEAN, ("z",), "no column 'z': its columns are 'x', 'y', 'w'"),
        (CLEAN, ("x", "X"), "twice"),
        (body(), ("x",), "no header, so choose columns by number, 1 to 3"),
        ("x,x,w\n" + body(), ("x",), "by number, 1 or 2"),
        ("x,y\n1.5,\n,2.5\n", (), "no row has a number in each"),
    ],
)
def test_bad_tables_name_the_file_and_the_cause(read, content, columns, cause):
    with pytest.raises(io.FileError, match=f"table.csv: .*{cause}"):
        read(content, *columns)


@settings(max_examples=150)
@given(
    seed=st.integers(0, 1000),
    shape=st.tuples(st.integers(2, 12), st.integers(1, 4)),
    marks=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", " .", " ,", "|."]),
    digits=st.integers(0, 4),
    title=st.sampled_from(["", "Survey\n", "Run 4, north; May 2026\n\n"]),
    label=st.sampled_from([None, "a", '"b, c; d"']),
    header=st.booleans(),
)
def test_no_table_is_misread_silently(tmp_path_factory, seed, shape, marks, digits, title, label, header):
    values = np.random.default_rng(seed).normal(0, 10 ** (seed % 4), shape).round(digits)
    rows = [[f"{value:.{digits}f}".replace(".", marks[1]) for value in row] for row in values]
    rows = [[*row, label] if label else row for row in [list("wxyz"[: shape[1]])] * header + rows]
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_text(title + "".join(marks[0].join(row) + "\n" for row in rows))
    try:
        table = io.read_table(path)
    except io.FileError as error:
        assert "=" in error.args[1]  # noqa: PT017
        table = io.read_table(
            path, separator=marks[0], decimal=marks[1], header=header * (title.count("\n") + 1)
        )
    # Without a header, one column with decimal commas is also a plain file of two columns.
    assume(header or label or shape[1] > 1 or marks[1] == ".")
    np.testing.assert_array_equal(table.values, values)


def test_a_negative_weight_names_its_row(read):
    with pytest.raises(io.FileError, match="weight in line 4"):
        read("x,w\n,1\n1.5,1\n2.5,-1\n", weights="w")


def test_npy_tables(tmp_path):
    path = tmp_path / "points.npy"
    np.save(path, np.asfortranarray([[1, 2], [np.nan, 3], [4, 5]], ">f4"))
    assert io.read_table(path).values.tolist() == [[1, 2], [4, 5]]
    assert io.read_table(path, [2]).values.tolist() == [[2], [3], [5]]
    np.save(path, np.array([("a", 1, 2.5)], [("name", "U3"), ("X", int), ("Y", float)]))
    assert io.read_table(path, ["y", "x"]).values.tolist() == [[2.5, 1]]
    np.save(path, np.array([{}], object))
    with pytest.raises(io.FileError, match="Python objects"):
        io.read_table(path)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
def test_written_numbers_come_back_exactly(tmp_path_factory, numbers):
    path = tmp_path_factory.mktemp("table") / "out.csv"
    io.write_table(path, {"x": numbers, "n": np.arange(len(numbers))})
    assert io.read_table(path).values.tolist() == [[x, n] for n, x in enumerate(numbers)]


def test_written_names_stay_text_and_distinct(tmp_path):
    names = ["=1+1", "@a", "-x", 'a,"b"', "size", "size"]
    io.write_table(tmp_path / "out.csv", [(name, [1]) for name in names])
    with (tmp_path / "out.csv").open() as file:
        assert next(csv.reader(file)) == ["'=1+1", "'@a", "'-x", 'a,"b"', "size", "size 2"]


def test_written_cells_stay_text(tmp_path):
    cells = ["=1+1", "-2+3", "-3.5", "+1e-5", "-", "a, b", "two\nlines", None]
    io.write_table(tmp_path / "out.csv", {"note": pa.array(cells), "n": np.arange(8)})
    with (tmp_path / "out.csv").open(newline="") as file:
        assert [row[0] for row in csv.reader(file)][1:] == ["'=1+1", "'-2+3", *cells[2:-1], ""]


PLAIN = np.loadtxt(DATA / "plain.csv", delimiter=",", skiprows=1)
LIKE_PLAIN = """plain.csv open_quote.csv leading_quote.tsv spaced_dates.csv year_header.csv named_no.csv
    dollars.csv percent.csv ragged.csv long_preamble.csv plain.parquet plain.xlsx plain.csv.gz"""


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr("gpushift.io.table.blocks._BLOCK_BYTES", 200)
        monkeypatch.setattr("gpushift.io.table.layout._SAMPLE_LINES", 50)


@pytest.mark.parametrize("name", LIKE_PLAIN.split())
def test_samples_give_the_plain_files_rows(blocks, name):
    table = io.read_table(DATA / name)
    np.testing.assert_array_equal(table.values, PLAIN)
    assert table.missing_rows == 0


def test_what_comes_late_in_a_file_counts(blocks, read):
    table = io.read_table(DATA / "late_column.csv")
    np.testing.assert_array_equal(table.values, PLAIN[400:])
    assert table.left_out_rows["missing value"].tolist() == list(range(2, 402))
    with pytest.raises(io.FileError, match="decimal="):
        io.read_table(DATA / "late_decimals.tsv")
    assert io.read_table(DATA / "late_decimals.tsv", decimal="comma").values.max() == 889.125
    assert read("x\ty\n" + "7\t8\n" * 99 + "1,125\t2\n3,5\t4\n").values[-2:, 0].tolist() == [1.125, 3.5]
    assert read("x;y\n" + "7;8\n" * 99 + "1,125;2\n" + "7;8\n" * 99 + "3.5;4\n").values[99, 0] == 1125
    assert read("x,note\n" + "7,\n" * 99 + "8,odd\n").left_out_columns == {"note": "text"}


def test_a_late_accent_decides_the_encoding(read):
    table = read(("name,x\n" + "a,1.5\n" * 20_000 + "Zoë Müller,2.5\n").encode("cp1252"), keep_cells=True)
    assert table.cells[0][1][-1].as_py() == "Zoë Müller"


def test_every_line_and_column_is_accounted_for(blocks, read):
    lines = ["Survey", "", "id,name,x,y,none", ",,(m),(m),", '1,"a\nb",1.5,2.5,', "# paused", ""]
    lines += [
        "2,b,NA,3.5,",
        "3,c",
        *(f"{n},d,4.5,5.5," for n in range(4, 40)),
        "id,name,x,y,none",
        "40,e,1,2,",
    ]
    lines += ["Total,,9,9,", "", "Source: the 2026 survey"]
    with pytest.warns(UserWarning, match="left out the"):
        table = read("\n".join(lines))
    assert table.left_out_columns == {"id": "counts the rows", "name": "text", "none": "empty"}
    assert {reason: found.tolist() for reason, found in table.left_out_rows.items()} == {
        "title": [1],
        "units": [4],
        "comment": [7],
        "missing value": [9, 10],
        "repeated header": [47],
        "total": [49],
        "note": [51],
    }
    assert (table.names, len(table.values), len(table.complete)) == (["x", "y"], 38, 42)


@pytest.mark.parametrize(
    ("name", "values", "is_counter"),
    [
        ("sample", range(1, 13), True),
        ("id", range(101, 104), True),
        ("", [7, 2, 40], True),
        ("id", [7, 2, 40], False),
        ("x", range(3), False),
        ("year", range(2000, 2020), False),
        ("n", [*range(2000), 5], False),
    ],
)
def test_only_a_column_that_counts_is_left_out(read, name, values, is_counter):
    table = read(f"{name},y\n" + "".join(f"{value},0.5\n" for value in values))
    assert (table.values.shape[1], len(table.left_out_columns)) == (2 - is_counter, is_counter)


@settings(max_examples=60)
@given(
    notes=st.lists(st.text('ab, "\n;#', max_size=6), min_size=3, max_size=30),
    place=st.integers(0, 2),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_any_quoted_text_leaves_the_rows_whole(blocks, tmp_path_factory, notes, place, ending):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    with path.open("w", newline="") as file:
        rows = [("x", "y", "note"), *((n + 0.5, -n - 0.25, f"z{note}") for n, note in enumerate(notes))]
        csv.writer(file, lineterminator=ending).writerows(
            [*row[:place], row[2], *row[place:2]] for row in rows
        )
    table = io.read_table(path, keep_cells=True)
    assert table.values.tolist() == [list(row[:2]) for row in rows[1:]]
    assert table.cells[place][1].to_pylist() == [row[2] for row in rows[1:]]


@pytest.mark.parametrize("kind", ["gz", "bz2", "xz", "zst", "zip"])
def test_compressed_text(tmp_path, kind):
    path, text = tmp_path / f"table.csv.{kind}", SAVED["title with a comma"].encode()
    if kind == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("table.csv", text)
    else:
        module = {"gz": gzip, "bz2": bz2, "xz": lzma}.get(kind)
        path.write_bytes(module.compress(text) if module else pa.compress(text, "zstd", asbytes=True))
    np.testing.assert_array_equal(io.read_table(path).values, VALUES)
    with pytest.raises(io.FileError, match="cut short"):
        io.read_table(cut(path, 0.9))


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather])
def test_arrow_files(tmp_path, write):
    columns = {
        "name": ["a", None, "c"],
        "x": pa.array([1, None, 3], pa.int16()),
        "price": [Decimal("1.25"), Decimal("2.50"), Decimal("4.00")],
        "when": pa.array([1, 2, 3], pa.timestamp("s")),
        "__index_level_0__": [5, 9, 7],
    }
    write(pa.table(columns), path := tmp_path / "table")
    table = io.read_table(path)
    assert (table.values.tolist(), table.left_out_rows["missing value"].tolist()) == (
        [[1, 1.25], [3, 4]],
        [2],
    )
    assert table.left_out_columns == {"name": "text", "when": "times", "column 5": "counts the rows"}
    with pytest.raises(io.FileError, match="column 'name' does not hold numbers"):
        io.read_table(path, ["NAME"])
    with pytest.raises(io.FileError, match="cut short"):
        io.read_table(cut(path, 0.9))


def test_notes_of_several_lines_do_not_choose_the_separator(read):
    rows = "".join(f'site {n},{n}.5,"said so, then\nleft in May, {2000 + n}\n\n# ok"\n' for n in range(400))
    assert read("site,x,note\n" + rows).values[:, 0].tolist() == [n + 0.5 for n in range(400)]


def test_workbooks(tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for row in (
        [],
        [None, "Survey"],
        [None, "name", "x", 2020],
        [None, "a", 1.234, 0.5],
        [None, "b", None, 2.5],
    ):
        book.active.append(row)
    book.create_sheet("Second").append([7, 1e-9])
    book.save(path := tmp_path / "book.xlsx")
    with pytest.warns(UserWarning, match="left out 'Second'"):
        table = io.read_table(path)
    assert (table.names, table.values.tolist()) == (["x", "2020"], [[1.234, 0.5]])
    assert {why: at.tolist() for why, at in table.left_out_rows.items()} == {
        "title": [2],
        "missing value": [5],
    }
    assert io.read_table(path, sheet="second").values.tolist() == [[7, 1e-9]]
    with pytest.raises(io.FileError, match="its sheets are 'Sheet', 'Second'"):
        io.read_table(path, sheet=3)
