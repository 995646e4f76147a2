"""Binary files, and pairs of files."""

import datetime

import numpy as np
import polars as pl
import pytest

from calibrant.errors import InvalidRequestError
from calibrant.tables import check_aligned, read_table


@pytest.mark.parametrize(
    ("shape", "width", "expected"),
    [((5, 3), None, (5, 3)), ((5,), None, (5, 1)), ((5,), 1, (5, 1)), ((5,), 5, (1, 5)), ((5, 2, 3), 6, (5, 2, 3))],
)
def test_an_array_keeps_every_value(tmp_path, shape, width, expected):
    array = np.arange(np.prod(shape), dtype=">i4").reshape(shape[::-1]).T
    np.save(tmp_path / "x.npy", array)
    values = read_table(tmp_path / "x.npy", width=width).values
    assert values.dtype == np.float64
    np.testing.assert_array_equal(values, array.reshape(expected))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{"a": 1}]), "not a whole .npy file of numbers"),
        (np.ones(3, complex), "real numbers"),
        (np.ones((0, 3)), "real numbers"),
        (np.array([[1, 2], [3, np.nan]]), "row 2, column 2: the value is missing"),
    ],
)
def test_an_unusable_array_is_refused(tmp_path, array, cause):
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(InvalidRequestError, match=cause):
        read_table(tmp_path / "x.npy")


@pytest.mark.parametrize("name", ["x.npy", "x.parquet"])
def test_a_truncated_file_is_refused(tmp_path, name):
    np.save(tmp_path / "x.npy", np.ones((50, 2)))
    pl.DataFrame({"a": range(50)}).write_parquet(tmp_path / "x.parquet")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(InvalidRequestError, match="not a whole"):
        read_table(tmp_path / name)


def test_parquet_is_read_by_its_types(tmp_path):
    days = [datetime.date(2024, month, 1) for month in (1, 2, 3)]
    columns = {
        "d": days,
        "__index_level_0__": [4, 5, 6],
        "a": [1, None, 3],
        "on": [True, False, True],
        "s": list("xyz"),
    }
    pl.DataFrame(columns).write_parquet(tmp_path / "x [1].PARQUET")
    table = read_table(tmp_path / "x [1].PARQUET", series=True)
    assert table.names == ("a", "on")
    np.testing.assert_array_equal(table.values, [[1, 1], [np.nan, 0], [3, 1]])
    pl.DataFrame(columns).reverse().write_parquet(tmp_path / "y.parquet")
    with pytest.raises(InvalidRequestError, match="backwards"):
        read_table(tmp_path / "y.parquet", series=True)


def test_long_serial_numbers_stay_separate_domains(tmp_path):
    pl.DataFrame({"serial": [2**60, 2**60 + 1], "a": [0.5, 1.5]}).write_parquet(tmp_path / "x.parquet")
    assert list(read_table(tmp_path / "x.parquet", group="Serial").groups) == [str(2**60), str(2**60 + 1)]


@pytest.mark.parametrize(
    ("label", "ours", "theirs", "cause"),
    [
        ("id", "4 9 2", "4 9 2", None),
        ("id", "4 9 2", "4 9", "x.csv has 3 rows, but .*y.csv has 2"),
        ("", "4 9 2", "4 2 9", "has 9 at line 3, column 1, but .*y.csv has 2"),
        ("case", "p q r", "p r q", "has 'q' at line 3"),
        ("note", "p p r", "r r p", None),
        ("day", "2024-01-01 2024-01-02", "2024-01-02 2024-01-03", "line 2"),
    ],
)
def test_paired_files_must_hold_the_same_cases(tmp_path, label, ours, theirs, cause):
    for name, labels in (("x", ours), ("y", theirs)):
        (tmp_path / f"{name}.csv").write_text(f"{label},{name}\n" + "".join(f"{cell},0.5\n" for cell in labels.split()))
    pair = read_table(tmp_path / "x.csv", wanted=["x"]), read_table(tmp_path / "y.csv")
    if cause is None:
        assert check_aligned(*pair) is None
    else:
        with pytest.raises(InvalidRequestError, match=cause):
            check_aligned(*pair)
