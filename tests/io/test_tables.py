import csv
import zipfile

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gpushift import io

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


@pytest.mark.parametrize("label", ["Total", ""])
def test_a_row_of_totals_is_left_out(read, label):
    rows = "".join(f"a,{x},{y}\n" for x, y, _ in ROWS)
    with pytest.warns(UserWarning, match="totals in row 10"):
        table = read(f"name,x,y\n{rows}{label},{VALUES[:, 0].sum():.2f},{VALUES[:, 1].sum():.2f}\n")
    np.testing.assert_array_equal(table.values, VALUES[:, :2])


def test_a_footnote_is_reported(read):
    with pytest.warns(UserWarning, match="Source: survey of 2026"):
        assert len(read(CLEAN + "Source: survey of 2026\n").values) == len(ROWS)


@pytest.mark.parametrize(
    ("content", "option", "settled", "first_row"),
    [
        ("x\n1,5\n2,25\n", "--separator none", {"separator": "none"}, [1.5]),
        ("x\n1 234,5\n2 345,25\n", "--separator none", {"separator": "none"}, [1234.5]),
        ("x\n1,5\n2,25\n", "--separator comma", {"separator": "comma"}, [1, 5]),
        ("x;y\n1.234;5.678\n2.345;6.789\n", "--decimal", {"decimal": "comma"}, [1234, 5678]),
        ("x\ty\n1,234\t5,678\n2,345\t6,789\n", "--decimal", {"decimal": "comma"}, [1.234, 5.678]),
        ("x;y\n1,234;5\n987;6\n", "--decimal", {"decimal": "point"}, [1234, 5]),
        ("0,1\n0.5,0.25\n0.75,0.5\n", "--header 1", {"header": 1}, [0.5, 0.25]),
        ("0,1\n0.5,0.25\n0.75,0.5\n", "--header 0", {"header": 0}, [0, 1]),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "--header 0", {"header": 0}, [1, 5, 2, 5]),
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
        (CLEAN + "1,5,2,3\n", (), "has 4 cells"),
        (CLEAN + "1.5,12 kg,3\n", (), "'12 kg' in column 'y', row 10"),
        ("x,y,w\n1.5,abc,3\n" + body(), (), "'abc' in column 'y', row 1 "),
        ("x;y\n" + "1;2\n" * 400 + "1.5;2\n", (), "'1.5' in column 'x', row 401.*--decimal"),
        ("x\nabout 67\n1.5\n2.5\n", (), "'about 67' in column 'x', row 1 "),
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
        assert "--" in error.args[1]  # noqa: PT017
        table = io.read_table(
            path, separator=marks[0], decimal=marks[1], header=header * (title.count("\n") + 1)
        )
    # Without a header, one column with decimal commas is also a plain file of two columns.
    assume(header or label or shape[1] > 1 or marks[1] == ".")
    np.testing.assert_array_equal(table.values, values)


def test_a_negative_weight_names_its_row(read):
    with pytest.raises(io.FileError, match="weight in row 3"):
        read("x,w\n,1\n1.5,1\n2.5,-1\n", weights="w")


def test_a_workbook_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/workbook.xml", CLEAN)
    with pytest.raises(io.FileError, match="save it as CSV"):
        io.read_table(tmp_path / "book.xlsx")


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
