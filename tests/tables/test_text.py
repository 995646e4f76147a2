"""Text files as people save them: each gives the clean file's numbers, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from calibrant.errors import InvalidRequestError
from calibrant.tables import Dialect, read_table

CLEAN = [[1.5, 2000.25], [-2.5, 3.125], [0.5, 1234.5]]
ROWS = "1.5,2000.25\n-2.5,3.125\n0.5,1234.5\n"


@pytest.fixture
def read(tmp_path):
    def read(text, dialect=None, **keywords):
        path = tmp_path / "rows [1].csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, Dialect(**dialect or {}), **keywords)

    return read


SAVED = {
    "clean": "a,b\n" + ROWS,
    "byte-order mark and CRLF": "\ufeff" + ("a,b\n" + ROWS).replace("\n", "\r\n"),
    "CR": ("a,b\n" + ROWS).replace("\n", "\r"),
    "blank rows": "\na,b\n\n1.5,2000.25\n  \n-2.5,3.125\n\n0.5,1234.5\n,\n,\n",
    "title": "Pump 7, March\n\na,b\n" + ROWS,
    "title with no gap": "Pump 7\na,b\n" + ROWS,
    "padded title": "Pump 7,\na,b\n" + ROWS,
    "export details": "Exported,2024-01-31\nRows,3\n\na,b\n" + ROWS,
    "separator hint": "sep=,\na,b\n" + ROWS,
    "decimal commas": "a;b\n1,5;2000,25\n-2,5;3,125\n0,5;1234,5\n",
    "thousands points": "a;b\n1,5;2.000,25\n-2,5;3,125\n0,5;1.234,5\n",
    "thousands commas": 'a,b\n1.5,"2,000.25"\n-2.5,3.125\n0.5,"1,234.5"\n',
    "thousands spaces": "a;b\n1,5;2\u00a0000,25\n−2,5;3,125\n0,5;1\u00a0234,5\n",
    "quoted decimal commas": 'a,b\n"1,5","2000,25"\n"-2,5","3,125"\n"0,5","1234,5"\n',
    "semicolons with points": ("a,b\n" + ROWS).replace(",", ";"),
    "tabs": ("a,b\n" + ROWS).replace(",", "\t"),
    "aligned with spaces": "  a     b\n 1.5  2000.25\n-2.5     3.125 \n 0.5  1234.5\n",
    "savetxt": "# a b\n" + ROWS.replace(",", " "),
    "savetxt with commas": "# a,b\n" + ROWS,
    "spaces after commas": ("a,b\n" + ROWS).replace(",", ", "),
    "trailing separator": ("a,b\n" + ROWS).replace("\n", ",\n"),
    "pandas index": ",a,b\n7,1.5,2000.25\n2,-2.5,3.125\n4,0.5,1234.5\n",
    "named index": "case_id,a,b\n7,1.5,2000.25\n2,-2.5,3.125\n4,0.5,1234.5\n",
    "case numbers": "Case no.,a,b\n7,1.5,2000.25\n2,-2.5,3.125\n4,0.5,1234.5\n",
    "dates": "when,a,b\n2024-01-31,1.5,2000.25\n2024-02-29,-2.5,3.125\n2024-03-31,0.5,1234.5\n",
    "seconds": "Time (s),a,b\n0,1.5,2000.25\n0.1,-2.5,3.125\n0.2,0.5,1234.5\n",
    "notes": 'a,note,b\n1.5,"wet; see\nlog",2000.25\n-2.5,,3.125\n0.5,5" pipe,1234.5\n',
}


@pytest.mark.parametrize("how", [{}, {"wanted": ["a", "b"]}, {"series": True}], ids=["rows", "by name", "series"])
@pytest.mark.parametrize("form", SAVED)
def test_a_saved_file_gives_the_clean_result(read, form, how):
    table = read(SAVED[form], **how)
    assert (table.names, table.values.tolist()) == (("a", "b"), CLEAN)


REFUSED = {
    "": "no rows",
    "a,b\n": "no rows",
    "a,b\n1.5,2.5\n3.5,\n": "line 3, column 'b': the value is missing",
    "a,b\n1.5,2.5\n\n3.5,inf\n": "line 4, column 'b': the value is infinite",
    "a,b\n1.5,2.5\n3.5,#DIV/0!\n" + ROWS: "line 3, column 'b': '#DIV/0!' is not a number",
    "a,b\nabout 5,2.5\n" + ROWS: "lines 1 and 2 both have text",
    "about 5,2.5\n" + ROWS: "line 1 has 'about 5' among numbers",
    "about 0.5\n1.5\n2.5\n": "line 1 has 'about 0.5' among numbers",
    "a,b\nkV,MW\n" + ROWS: "delete it if it holds units",
    "a,b\n1.5 kV,2.5\n2.5 kV,3.5\n": "'1.5 kV' is not a number",
    "a,b\ntrue,2.5\nfalse,3.5\n": "'true' is not a number",
    "a,b\n" + ROWS + "3.5\n": "line 5 has 1 cells",
    "a,b\n" + ROWS + "3,5,2.5\n": "line 5 has 3 cells",
    'a,b,c\n1.5,2.5,"open\n3.5,4.5,x\n': "line 2 opens a quote",
    "site,a\nx,1.5\ny,2.5\nTotal,4.0\n": "line 4, column 'site': 'Total' starts a summary",
    "a,a\n" + ROWS: "column 'a' appears more than once",
    "Pump 7,\n" + ROWS: "column 2 has numbers but no name",
    "a,b\nx,1.5,2.5\ny,3.5,4.5\n": "2 column names, but the rows below have 3 cells",
    "a;b\n1.234;5\n2.345;6\n": "'1.234' is 1.234 with --decimal '.' and 1234 with",
    'a,b\n"1,234",5\n"2,345",6\n': "'1,234' is 1234 with --decimal '.' and 1.234 with",
    "a;b\n1,5;5\n2,25;6\n3.5;7\n": "line 4, column 'a': '3.5' is not a number with the decimal mark",
    "1,5\n2,25\n": "is one number or two",
    "400,410,420\n0.1,0.3,0.2\n0.2,0.1,0.5\n": "line 1 could be column names or the first row",
    "400.5,410.5,420.5\n0.1,0.3,0.2\n0.2,0.1,0.5\n0.3,0.2,0.1\n": "line 1 could be column names",
    "T,b\n300,1.5\n310,2.5\n320,0.5\n": "column 'T' could be a quantity",
    "time,b\n30,1.5\n10,2.5\n20,0.5\n": "column 'time' could be a quantity",
    "0,0.25,0.5\n0.1,0.3,0.2\n0.0,0.1,0.5\n0.3,0.2,0.6\n": "line 1 could be column names",
    "0.1,0.2,0.5\n0.137,0.318,0.224\n0.051,0.129,0.563\n": "line 1 could be column names",
    "1,2,3\n17,0,4\n1,9,2\n5,5,8\n": "line 1 could be column names",
    "angle,b\n0,1.5\n1,2.5\n2,0.5\n3,1.5\n4,2.5\n": "column 'angle' could be a quantity",
    "NO,CO\n4,1.5\n7,2.5\n4,0.5\n": "column 'NO' could be a quantity",
    "row,col,b\n0,0,1.5\n0,1,2.5\n1,0,0.5\n": "column 'row' could be a quantity",
    "open_at,b\n3.5,1.5\n1.5,2.5\n2.5,0.5\n": "column 'open_at' could be a quantity",
    **{
        f"a,b\n1.5,{cell}\n2.5,{cell}\n": f"column 'b': '{cell}' is not a number"
        for cell in ("tensor(1.5)", "np.float64(-1.5)", "[1.5]", "1.5D+00", "(1.5+2j)", "1.5-2.25i", "yes")
    },
}


@pytest.mark.parametrize("text", REFUSED)
def test_a_bad_or_ambiguous_file_is_refused_with_its_cause(read, text):
    with pytest.raises(InvalidRequestError) as refusal:
        read(text)
    assert REFUSED[text] in str(refusal.value)
    assert "rows [1].csv" in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "dialect", "known", "names", "values"),
    [
        (ROWS, {}, {}, None, CLEAN),
        ("# made by a solver\n" + ROWS, {}, {}, None, CLEAN),
        ("Pump 7,\n" + ROWS, {"header": 0}, {}, None, CLEAN),
        (",0,1\n0,1.5,2.5\n1,3.5,4.5\n", {}, {"wanted": ["a", "b"]}, None, [[1.5, 2.5], [3.5, 4.5]]),
        ("0,1,2\n1.5,2.5,3.5\n", {}, {}, None, [[1.5, 2.5, 3.5]]),
        ("400,410\n0.1,0.3\n", {"header": 1}, {}, ("400", "410"), [[0.1, 0.3]]),
        ("400,410\n0.1,0.3\n", {"header": 0}, {}, None, [[400, 410], [0.1, 0.3]]),
        ("410,400\n0.1,0.3\n", {}, {"wanted": ["400", "410"]}, ("400", "410"), [[0.3, 0.1]]),
        ("id,400,410\ns1,0.1,0.3\ns2,0.2,0.4\n", {}, {}, ("400", "410"), [[0.1, 0.3], [0.2, 0.4]]),
        ("a;b\n1.234;5\n", {"decimal": ","}, {}, ("a", "b"), [[1234, 5]]),
        ("a;b\n1.234;5\n", {"decimal": "."}, {}, ("a", "b"), [[1.234, 5]]),
        ("a;b\n1.234;5,5\n", {}, {}, ("a", "b"), [[1234, 5.5]]),
        ("a;b\n1.234;0.125\n", {}, {}, ("a", "b"), [[1.234, 0.125]]),
        ("flow\n1,5\n2\n2,25\n", {}, {}, ("flow",), [[1.5], [2], [2.25]]),
        ("1,5\n2,25\n", {}, {"width": 1}, None, [[1.5], [2.25]]),
        ("1,5\n2,25\n", {}, {"width": 2}, None, [[1, 5], [2, 25]]),
        ("T,b\n300,1\n310,2\n320,0\n", {"keep": ("t",)}, {}, ("T", "b"), [[300, 1], [310, 2], [320, 0]]),
        ("T,b\n300,1\n310,2\n320,0\n", {"ignore": ("T", "2")}, {}, ("b",), [[1], [2], [0]]),
        ("1.5,2.5\n", {"ignore": ("1",)}, {}, None, [[2.5]]),
        ("b,a\n1.5,2.5\n", {"header": 0}, {"wanted": ["a", "b"]}, ("a", "b"), [[2.5, 1.5]]),
        ("time,b\n0,1\n1,2\n2,0\n", {}, {"wanted": ["b", "TIME"]}, ("b", "time"), [[1, 0], [2, 1], [0, 2]]),
        ("id,iq\n0.5,1.5\n", {}, {}, ("id", "iq"), [[0.5, 1.5]]),
        ("level_1,level_2\n40,52\n", {}, {}, ("level_1", "level_2"), [[40, 52]]),
        ("V,v\n0.5,1.5\n", {}, {}, ("V", "v"), [[0.5, 1.5]]),
        ("a,extra\n1.5,2\n2.5,oops\n3.5,\n", {}, {"wanted": ["a"]}, ("a",), [[1.5], [2.5], [3.5]]),
        ("".join(f"{i},{i % 2}.5\n" for i in range(5)), {}, {}, None, [[0.5], [1.5], [0.5], [1.5], [0.5]]),
        ("'=a,b\n1.5,2.5\n", {}, {"wanted": ["=a"]}, ("=a",), [[1.5]]),
    ],
)
def test_options_and_the_models_columns_settle_doubts(read, text, dialect, known, names, values):
    table = read(text, dialect, **known)
    assert (table.names, table.values.tolist()) == (names, values)


def test_a_missing_or_repeated_name_is_named(read):
    with pytest.raises(InvalidRequestError, match="no column named 'c'"):
        read("a,b\n" + ROWS, wanted=["a", "c"])
    with pytest.raises(InvalidRequestError, match="'a' twice"):
        read("a,A\n" + ROWS, wanted=["a"])


def test_another_encoding_must_be_named(read):
    content = ("°C,b\n" + ROWS).encode("cp1252")
    with pytest.raises(InvalidRequestError, match="--encoding"):
        read(content)
    assert read(content, {"encoding": "cp1252"}).names == ("°C", "b")


def test_a_thousands_point_far_below_the_sampled_lines_is_no_decimal_point(read):
    assert read("a;b\n" + "1,5;2\n" * 500 + "1,5;1.234\n").values[-1].tolist() == [1.5, 1234]


def test_a_fault_far_below_the_sampled_lines_is_found(read):
    with pytest.raises(InvalidRequestError, match="line 3003, column 'b': '4x'"):
        read("title\na,b\n" + ROWS * 1000 + "1.5,4x\n")


@pytest.mark.parametrize("separator", ",;")
def test_lines_longer_than_the_csv_modules_field_limit(read, separator):
    values = np.random.default_rng(0).normal(size=(3, 8000))
    text = "".join(separator.join(map(str, row)) + "\n" for row in values.tolist())
    np.testing.assert_array_equal(read(text).values, values)


def test_domains_keep_their_spelling(read):
    groups = read("a,site\n1.5,007\n2.5,7\n3.5,007\n4.5,NA\n", group="SITE").groups
    assert {name: rows.tolist() for name, rows in groups.items()} == {"007": [0, 2], "7": [1], "NA": [3]}
    with pytest.raises(InvalidRequestError, match="line 3, column 'site': the domain is missing"):
        read("a,site\n1.5,x\n2.5,\n", group="site")


@settings(max_examples=120)
@given(
    values=arrays(float, st.tuples(st.integers(1, 6), st.integers(1, 4)), elements=st.floats(-1e30, 1e30)),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", ",,", "|.", " ."]),
    header=st.booleans(),
)
def test_what_pandas_writes_is_read_exactly_or_refused(tmp_path_factory, values, marks, header):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    frame = pd.DataFrame(values).add_prefix("v")
    frame.to_csv(path, sep=marks[0], decimal=marks[1], header=header, index=False)
    try:
        table = read_table(path, width=values.shape[1])
    except InvalidRequestError as error:
        assert "--decimal" in str(error) or "--header" in str(error)
        table = read_table(path, Dialect(decimal=marks[1], header=int(header)), width=values.shape[1])
    np.testing.assert_array_equal(table.values, values)


@settings(max_examples=300)
@given(st.text('ab01.,;-"# \n\t', max_size=30), st.booleans(), st.sampled_from([None, 0, 1, 2]))
def test_any_text_gives_rows_or_a_message(tmp_path_factory, text, series, header):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text)
    try:
        table = read_table(path, Dialect(header=header), series=series)
    except InvalidRequestError as error:
        assert "\n" not in str(error)
    else:
        assert table.values.ndim == 2
        assert 0 < len(table.values) <= len(text.splitlines())
