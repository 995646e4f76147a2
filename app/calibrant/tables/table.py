"""The rows of numbers in a sheet."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from calibrant.columns import match_columns
from calibrant.errors import InvalidRequestError
from calibrant.tables.roles import Role, role
from calibrant.tables.sheet import Dialect, Floats, Rows, Sheet, fold, real_names, unreadable
from calibrant.tables.spelling import is_missing
from calibrant.tables.times import even_steps
from calibrant.time_step import TimeStep

_SUMMARY = re.compile(r"(?:grand |sub)?(?:totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    values: Floats
    """(rows, columns), or more axes from .npy. Finite, except that a series may have NaN for missing values."""
    names: tuple[str, ...] | None
    sheet: Sheet
    left_out: dict[int, Role] | None = None
    """The sheet's columns that label its rows or hold no numbers, if they have been looked for."""
    groups: dict[str, Rows] = field(default_factory=dict)
    """The rows of each value in the grouping column."""
    time_steps: dict[str, TimeStep | None] = field(default_factory=dict)
    """A series' step in each group, or under "" if there are no groups."""

    @property
    def time_step(self) -> TimeStep | None:
        return self.time_steps.get("")

    def take(self, group: str, rows: Rows) -> "Table":
        """A group's rows, without their labels. Another table may be the one that says which they are."""
        values = self.values[rows]
        sheet, step = Sheet(self.sheet.source, None, values), self.time_steps.get(group, self.time_step)
        return Table(values, self.names, sheet, left_out={}, time_steps={"": step})


def select(
    sheet: Sheet,
    dialect: Dialect,
    *,
    wanted: Sequence[str] | None = None,
    width: int | None = None,
    series: bool = False,
    group: str | None = None,
) -> Table:
    """The columns `wanted`, or else all that are data. See `read_table` for the arguments."""
    if not len(sheet.numbers):
        raise unreadable(sheet.source, "it has no rows")
    grouping = sheet.find((group,) if group else ())
    skipped = sheet.find(dialect.ignore) | grouping
    free = [column for column in range(sheet.numbers.shape[1]) if column not in skipped]
    used = _settled_columns(sheet, free, wanted, width)
    groups = _groups(sheet, min(grouping)) if grouping else {}
    # Each domain's series has its own time, so only one domain's rows show which column that is.
    rows = max(groups.values(), key=len) if series and groups else slice(None)
    settled = sheet.find(dialect.keep).union(used or ())
    roles = {column: "data" if column in settled else role(sheet, column, series=series, rows=rows) for column in free}
    if used is None:
        used = _data_columns(sheet, roles, width)
    _check_summary_row(sheet)
    values = _numbers(sheet, used, allow_missing=series)
    left_out: dict[int, Role] = {column: kind for column, kind in roles.items() if kind not in ("data", "doubtful")}
    time_steps = _time_steps(sheet, left_out, groups or {"": np.arange(len(values))}) if series else {}
    left_out.update((column, "index" if column in grouping else "ignored") for column in sorted(skipped))
    return Table(values, _names(sheet, used), sheet, left_out, groups, time_steps)


def select_numeric(sheet: Sheet) -> Table:
    """All named numeric columns, unchecked, for a service that knows which it needs and checks those."""
    columns = range(sheet.numbers.shape[1])
    used = [column for column in columns if column not in sheet.text and (not sheet.names or sheet.names[column])]
    if not used:
        raise unreadable(sheet.source, "no column holds numbers")
    return Table(_take(sheet, used), _names(sheet, used), sheet)


def _take(sheet: Sheet, used: list[int]) -> Floats:
    return sheet.numbers if used == list(range(sheet.numbers.shape[1])) else sheet.numbers[:, used]


def _names(sheet: Sheet, used: list[int]) -> tuple[str, ...] | None:
    return real_names([sheet.names[column] for column in used]) if sheet.names else None


def _settled_columns(
    sheet: Sheet, free: list[int], wanted: Sequence[str] | None, width: int | None
) -> list[int] | None:
    """The columns to use, if the model's names or a bare table's width leave no choice."""
    given = [sheet.name(column) for column in free]
    if wanted and sheet.names and real_names([name for name in given if name]):
        # Unnamed columns cannot be wanted, and two of them are not a repeated name.
        named = [column for column in free if sheet.name(column)]
        return [named[at] for at in match_columns([sheet.name(column) for column in named], wanted, sheet.source)]
    return free if sheet.names is None and len(free) == width and sheet.text.keys().isdisjoint(free) else None


def _data_columns(sheet: Sheet, roles: dict[int, Role], width: int | None) -> list[int]:
    doubtful = [column for column, kind in roles.items() if kind == "doubtful"]
    used = [column for column, kind in roles.items() if kind in ("data", "doubtful")]
    if doubtful and len(used) != width:
        if len(used) - len(doubtful) != width:
            raise unreadable(
                sheet.source,
                f"{sheet.column_title(doubtful[0])} could be a quantity, or the rows' number or time: "
                f"pass {sheet.option('ignore', doubtful[0])} to leave it out, or {sheet.option('keep', doubtful[0])}",
            )
        used = [column for column in used if column not in doubtful]
    if not used:
        remedy = ": name one with --keep if it only looks like an index" if sheet.is_file else ""
        raise unreadable(sheet.source, f"no column holds data{remedy}")
    if width not in (None, len(used)):
        raise unreadable(
            sheet.source,
            f"it has {len(used)} columns of data, but the model needs {width}: "
            "leave columns out with --ignore, or take in one that looks like an index with --keep",
        )
    if sheet.names:
        counts = Counter(sheet.name(column) for column in used)
        for column in used:
            if not sheet.name(column):
                raise unreadable(sheet.source, f"{sheet.column_title(column)} has numbers but no name")
            if counts[sheet.name(column)] > 1:
                raise unreadable(sheet.source, f"{sheet.column_title(column)} appears more than once")
    return used


def _check_summary_row(sheet: Sheet) -> None:
    last = len(sheet.numbers) - 1
    for column, cells in sheet.text.items():
        if last and _SUMMARY.fullmatch(str(cells[last])) and not (cells[:last] == cells[last]).any():
            raise unreadable(
                sheet.source, f"{sheet.place(last, column)}: {sheet.spelling(last, column)} starts a summary: delete it"
            )


def _numbers(sheet: Sheet, used: list[int], *, allow_missing: bool) -> Floats:
    for column in used:
        if column in sheet.faults:
            raise unreadable(sheet.source, sheet.faults[column])
    values = _take(sheet, used)
    bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
    if bad.any():
        row, at = map(int, np.unravel_index(np.argmax(bad), bad.shape))
        cause = "infinite" if np.isinf(values[row, at]) else "missing, and only a trajectory may have gaps"
        raise unreadable(sheet.source, f"{sheet.place(row, used[at])}: the value is {cause}")
    return values


def _groups(sheet: Sheet, column: int) -> dict[str, Rows]:
    rows: dict[str, list[int]] = {}
    for row, cell in enumerate(sheet.cells(column)):
        name = f"{cell:.15g}" if isinstance(cell, float) else str(cell)
        if not name or (column not in sheet.text and is_missing(name)):
            raise unreadable(sheet.source, f"{sheet.place(row, column)}: the domain is missing")
        rows.setdefault(name, []).append(row)
    return {name: np.array(members) for name, members in rows.items()}


def _time_steps(sheet: Sheet, left_out: dict[int, Role], groups: dict[str, Rows]) -> dict[str, TimeStep | None]:
    clocks = [column for column, kind in left_out.items() if kind == "time"]
    if not clocks and len(groups) == 1:
        # An index in order shows dropped or reversed rows as well as a time does.
        steps = {column: np.diff(sheet.numbers[:, column]) for column, kind in left_out.items() if kind == "index"}
        clocks = [column for column, step in steps.items() if (step > 0).all() or (step < 0).all()][:1]
        for column in steps:
            if not clocks and 1 < len(np.unique(sheet.cells(column))) < len(sheet.numbers):
                raise unreadable(
                    sheet.source,
                    f"{sheet.column_title(column)} repeats, so the rows could be several series: "
                    f"give each series on its own, or pass {sheet.option('ignore', column)} if they are one",
                )
    if not clocks and sheet.doubtful_line:
        raise unreadable(
            sheet.source,
            f"line {sheet.doubtful_line} is empty, and no time column tells whether a step is missing there: "
            "write NaN in it if one is, or delete it",
        )
    found = even_steps(sheet, clocks, list(groups.values()), indexes="time" not in left_out.values())
    return dict(zip(groups, found, strict=True))


def check_aligned(first: Table, second: Table) -> None:
    """Refuse two tables that should describe the same cases, if their row counts or row labels disagree."""
    one, other = first.sheet, second.sheet
    if len(first.values) != len(second.values):
        raise InvalidRequestError(
            "unpaired_rows",
            f"{one.source} has {len(first.values)} rows, but {other.source} has {len(second.values)}: "
            "they must hold the same cases in the same order",
        )
    ours, theirs = _labels(first), _labels(second)
    pairs = [(column, theirs[name]) for name, column in ours.items() if name in theirs]
    for column, other_column in (*pairs, *_shuffles(one, other)):
        if (row := _first_difference(one, column, other, other_column)) is not None:
            raise InvalidRequestError(
                "unpaired_rows",
                f"{one.source} has {one.spelling(row, column)} at {one.place(row, column)}, but {other.source} has "
                f"{other.spelling(row, other_column)}: they must hold the same cases in the same order",
            )


def _labels(table: Table) -> dict[str, int]:
    """The columns that identify rows, by name. Text does so only if no two cells are alike."""
    sheet, roles = table.sheet, table.left_out
    if roles is None:
        roles = {column: role(sheet, column, series=False) for column in range(sheet.numbers.shape[1])}
    return {
        fold(sheet.name(column)): column
        for column, kind in roles.items()
        if kind in ("index", "time") or (kind == "text" and len(set(sheet.cells(column))) == len(table.values))
    }


def _shuffles(one: Sheet, other: Sheet) -> Iterator[tuple[int, int]]:
    """Columns of one name with the same distinct numbers in both sheets. They label the rows, whatever that name."""
    theirs = {fold(name): column for column, name in enumerate(other.names or ()) if name}
    for column, name in enumerate(one.names or ()):
        if fold(name) in theirs:
            distinct = np.unique(one.numbers[:, column])
            if np.array_equal(distinct, np.sort(other.numbers[:, theirs[fold(name)]])):
                yield column, theirs[fold(name)]


def _first_difference(one: Sheet, column: int, other: Sheet, other_column: int) -> int | None:
    ours, theirs = one.cells(column), other.cells(other_column)
    kinds = {cells.dtype.kind.replace("U", "O") for cells in (ours, theirs)}
    if len(kinds) > 1:
        return None
    # NaN and NaT differ from themselves, and a label missing in both tables is no disagreement.
    differ = (ours != theirs) & ((ours == ours) | (theirs == theirs))
    return int(np.argmax(differ)) if differ.any() else None
