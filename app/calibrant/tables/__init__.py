"""Users' tables: CSV, Parquet and .npy files and data frames, read into rows of numbers or refused with the cause.

Every source becomes a `Sheet`, which holds all its columns. `select` then picks the ones that are data.
"""

from calibrant.tables.files import read_table
from calibrant.tables.sheet import Dialect
from calibrant.tables.table import Table, check_aligned

__all__ = ["Dialect", "Table", "check_aligned", "read_table"]
