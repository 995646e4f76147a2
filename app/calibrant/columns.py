"""Match a table's columns to a model's by name."""

from collections import defaultdict
from collections.abc import Sequence

from calibrant.errors import InvalidRequestError
from calibrant.names import quoted


def match_columns(given: Sequence[str], wanted: Sequence[str], field: str) -> list[int]:
    """The position in `given` of each wanted name, in any order or letter case. Other columns are ignored.

    Letter case counts only between wanted names that differ in nothing else, such as `P` and `p`.
    """
    offered, asked = _positions(given), _positions(wanted)
    order, missing = [], []
    for name in wanted:
        found = offered.get(_folded(name), [])
        if len(asked[_folded(name)]) > 1:
            found = [position for position in found if given[position].strip() == name.strip()]
        if len(found) > 1:
            raise InvalidRequestError("repeated_column", f"{field} has the column {quoted(name)} twice: keep one")
        if found:
            order.append(found[0])
        else:
            missing.append(name)
    if missing:
        raise InvalidRequestError(
            "missing_column", f"{field} has no column named {_listed(missing)}; its columns are {_listed(given)}"
        )
    return order


def _folded(name: str) -> str:
    return name.strip().casefold()


def _positions(names: Sequence[str]) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for position, name in enumerate(names):
        positions[_folded(name)].append(position)
    return positions


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:8])) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
