"""A trajectory's time column is checked and left out, and its gaps are kept."""

import numpy as np
import pytest

from calibrant.errors import InvalidRequestError
from calibrant.tables import Dialect, read_table


@pytest.fixture
def read(tmp_path):
    def read(text, *arguments, **keywords):
        (tmp_path / "series.csv").write_text(text)
        return read_table(tmp_path / "series.csv", *arguments, series=True, **keywords)

    return read


def timed(name, stamps):
    return f"{name},x\n" + "".join(f"{stamp},{row**2}.5\n" for row, stamp in enumerate(stamps.split("|")))


@pytest.mark.parametrize(
    ("name", "stamps"),
    [
        ("t", "0|0.1|0.2|0.30000000000000004"),
        ("time_s", "0|0.033|0.067|0.1"),
        ("Zeit", "10|10.5|11|11.5|12"),
        ("timestamp", "1700000000|1700000060|1700000120"),
        ("month", "2023-12|2024-01|2024-02|2024-03"),
        ("month", "Dec 2023|Jan 2024|Feb 2024"),
        ("day", "2023-01-31|2023-02-28|2023-03-31|2023-04-30"),
        ("date", "01/01/2024|01/02/2024|01/03/2024"),
        ("date", "1/30/2024|1/31/2024|2/1/2024"),
        ("date", "30.01.2024|31.01.2024|01.02.2024"),
        ("date", "20240130|20240131|20240201"),
        ("date", "45292|45323|45352|45383"),
        ("at", "2024-03-31T00:00:00Z|2024-03-31T03:00:00+02:00|2024-03-31T04:00:00+02:00"),
        ("at", "2024-03-30 00:00:00+01:00|2024-03-31 00:00:00+01:00|2024-04-01 00:00:00+02:00"),
        ("date,time", "2024-01-01,22:00|2024-01-01,23:00|2024-01-02,00:00"),
        ("year,month", "2023,11|2023,12|2024,1|2024,2|2024,3"),
        ("year,month,day,hour", "2024,2,29,22|2024,2,29,23|2024,3,1,0"),
    ],
)
def test_even_time_is_left_out(read, name, stamps):
    table = read(timed(name, stamps))
    assert table.names == ("x",)
    assert table.values[:3, 0].tolist() == [0.5, 1.5, 4.5]


@pytest.mark.parametrize(
    ("name", "stamps", "cause"),
    [
        ("t", "0|1|2|4|5", "line 5, column 't': from 2 to 4, the time step is uneven"),
        ("t", "0|0.1|0.25|0.7", "uneven"),
        ("time", "|".join(map(str, np.cumsum([1] * 20 + [1.1] * 20))), "uneven"),
        ("time", "3|2|1", "runs backwards"),
        ("time", "1|2|2|3", "stands still"),
        ("time", "1||3", "missing times"),
        ("time", "dawn|noon|dusk", "cannot be read"),
        ("month", "2024-01|2024-02|2024-04|2024-05", "from '2024-02' to '2024-04'"),
        ("date", "2024-01-03|2024-01-02|2024-01-01", "runs backwards"),
        ("", "0|1|2|5|6", "uneven"),
        ("step,time", "0,0|1,0.1|2,0.5", "uneven"),
        ("year,month", "2023,11|2023,12|2024,2|2024,3|2024,4|2024,5|2024,6", "uneven"),
    ],
)
def test_uneven_time_is_refused(read, name, stamps, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        read(timed(name, stamps))


@pytest.mark.parametrize(
    ("name", "stamps", "step"),
    [
        ("Zeit", "01.03.2025 23:30|01.03.2025 23:45|02.03.2025 00:00", "15 min"),
        ("date,time", "2024-01-01,22:00|2024-01-01,23:00|2024-01-02,00:00", "1 h"),
        ("date,timestamp", "2024-01-01,2024-01-01 01:00|2024-01-02,2024-01-02 01:00", "1 d"),
        ("date", "20240101|20240102|20240103", "1 d"),
        ("year,month", "2023,1|2023,2|2023,3", "29.5 d"),
        ("year", "2021|2022|2023", "365.25 d"),
        ("time_s", "0|60|120", "1 min"),
        ("t [min]", "0|1|2", "1 min"),
        ("t", "0|0.1|0.2|0.30000000000000004", "0.1"),
        ("time", "0|1|2", "1"),
        ("step,time", "0,0|10,0.5|20,1", "0.5"),
        ("step", "0|10|20", "10"),
        ("", "0|0.5|1", "0.5"),
        ("step", "7|8|9", "None"),
        ("", "7|8|9", "None"),
        ("n", "0|1|2|3|4", "None"),
        ("date", "01/01/2024|01/02/2024|01/03/2024", "None"),
        ("date", "2024-01-01", "None"),
    ],
)
def test_the_time_step_is_read_with_its_unit(read, name, stamps, step):
    assert str(read(timed(name, stamps)).time_step) == step


def test_time_is_checked_even_when_the_channels_are_known(read):
    with pytest.raises(InvalidRequestError, match="backwards"):
        read(timed("time", "3|2|1"), wanted=["x"])


def test_ignoring_the_time_takes_rows_as_even_steps(read):
    assert read(timed("date", "2024-01-04|2024-01-05|2024-01-08"), Dialect(ignore=("date",))).values.shape == (3, 1)


def test_a_rising_temperature_is_a_channel(read):
    assert read(timed("T", "20.1|20.5|21.7|22.0")).names == ("T", "x")


@pytest.mark.parametrize("text", ["t,x\n0,1.5\n1,\n2,3.5\n", "x\n1.5\nNaN\n3.5\n", 'x\n1.5\n""\n3.5\n'])
def test_gaps_keep_their_steps(read, text):
    np.testing.assert_array_equal(read(text).values[:, 0], [1.5, np.nan, 3.5])


@pytest.mark.parametrize("text", ["x\n1.5\n\n3.5\n", "x,y\n1.5,1.5\n,\n3.5,3.5\n"])
def test_an_empty_row_that_may_be_a_step_is_refused(read, text):
    with pytest.raises(InvalidRequestError, match="line 3 is empty"):
        read(text)


def test_each_domain_has_its_own_time(read):
    text = "site,t,x\na,0,1.5\nb,0,2.5\na,1,3.5\nb,1,0.5\na,2,5.5\nb,{},6.5\n"
    assert read(text.format(2), group="site").names == ("x",)
    with pytest.raises(InvalidRequestError, match="line 7, column 't': from 1 to 3"):
        read(text.format(3), group="site")
    with pytest.raises(InvalidRequestError, match="stands still"):
        read(text.format(2))


@pytest.mark.parametrize(("name", "labels"), [("run_id", "1|1|1|2|2|2"), ("id", "a|b|a|b"), ("", "0|1|2|0|1|2")])
def test_stacked_series_with_no_time_are_not_taken_for_one(read, name, labels):
    with pytest.raises(InvalidRequestError, match="could be several series"):
        read(timed(name, labels))
    assert read(timed(name, labels), Dialect(ignore=(name or "1",))).names == ("x",)
