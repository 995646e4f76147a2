"""Writing a prediction to a file or to standard output."""

import argparse
import csv
import io
import os
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import orjson

from calibrant.cli.remote import misuse
from calibrant.cli.terminal import visible
from calibrant.client import Prediction
from calibrant.tables.sheet import Floats

_BLOCK_VALUES = 2**18
_FORMULA = re.compile(r"\s*[-=+@]")


def check_destination(arguments: argparse.Namespace) -> None:
    """Refuse, before any work is done, an output that cannot be written or would replace an input."""
    out: Path | None = arguments.out
    if arguments.paths and _writer(arguments) not in (_write_json, _write_npz):
        raise misuse("--paths do not fit in one table: add --json, or --out FILE.npz")
    if out is None:
        return
    if out.is_dir() or not out.parent.is_dir():
        raise misuse(f"--out {out} must be a file in a folder that exists")
    if out.is_file() and any(
        path and path.exists() and out.samefile(path) for path in (arguments.inputs, arguments.history)
    ):
        raise misuse(f"--out {out} is also an input, and would be overwritten")


def write_prediction(prediction: Prediction, arguments: argparse.Namespace) -> None:
    write, out = _writer(arguments), arguments.out
    if out is None:
        write(prediction, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    elif out.exists() and not out.is_file():
        with out.open("wb") as pipe:
            write(prediction, pipe)
    else:
        _replace(out.resolve(), lambda file: write(prediction, file))


def _replace(path: Path, write: Callable[[BinaryIO], None]) -> None:
    """Write beside `path` and rename, so that a failure leaves what was there."""
    draft = path.with_name(f".calibrant-{os.getpid()}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            write(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _writer(arguments: argparse.Namespace) -> Callable[[Prediction, BinaryIO], None]:
    suffix = "" if arguments.out is None else arguments.out.suffix.lower()
    if suffix not in _WRITERS:
        raise misuse(f"--out cannot write {suffix}: use {', '.join(filter(None, _WRITERS))}")
    if arguments.json and suffix not in ("", ".json"):
        raise misuse(f"--json cannot go into a {suffix} file")
    return _write_json if arguments.json else _WRITERS[suffix]


def _arrays(prediction: Prediction) -> dict[str, Floats]:
    found = {name: getattr(prediction, name) for name in ("outputs", "lower", "upper", "paths")}
    return {name: array for name, array in found.items() if array is not None}


def _write_csv(prediction: Prediction, file: BinaryIO) -> None:
    names, values = prediction.table()
    header = io.StringIO()
    # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
    safe = [f"'{name}" if _FORMULA.match(name) else name for name in map(visible, names)]
    # It may also split at semicolons, so a name with one needs quotes.
    quoted = any(";" in name for name in safe)
    csv.writer(header, lineterminator="\n", quoting=csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL).writerow(safe)
    file.write(header.getvalue().encode())
    block = max(1, _BLOCK_VALUES // len(names))
    for start in range(0, len(values), block):
        # JSON's rows are CSV's but for the brackets, and orjson writes the shortest digits that read back exactly.
        text = orjson.dumps(values[start : start + block], option=orjson.OPT_SERIALIZE_NUMPY)
        file.write(text[2:-2].replace(b"],[", b"\n") + b"\n")


def _write_json(prediction: Prediction, file: BinaryIO) -> None:
    warnings = [
        {"code": each.code, "message": each.message} | ({"rows": each.rows, "n_rows": each.n_rows} if each.rows else {})
        for each in prediction.warnings
    ]
    answer = {
        **_arrays(prediction),
        "output_names": prediction.names,
        "version": prediction.version,
        "warnings": warnings,
    }
    file.write(orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE))


def _write_npy(prediction: Prediction, file: BinaryIO) -> None:
    arrays = list(_arrays(prediction).values())
    np.save(file, np.stack(arrays) if len(arrays) > 1 else arrays[0])


def _write_npz(prediction: Prediction, file: BinaryIO) -> None:
    np.savez(file, allow_pickle=False, **_arrays(prediction))


def _write_parquet(prediction: Prediction, file: BinaryIO) -> None:
    prediction.to_polars().write_parquet(file)


_WRITERS = {
    "": _write_csv,
    ".csv": _write_csv,
    ".txt": _write_csv,
    ".parquet": _write_parquet,
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".json": _write_json,
}
