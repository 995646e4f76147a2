"""What the commands that talk to a service share."""

import argparse
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from calibrant.cli.files import read_file
from calibrant.cli.terminal import print_note
from calibrant.client import CalibrantWarning, Calibration, Client, Model
from calibrant.client.clients import DEFAULT_TIMEOUT, DEFAULT_URL
from calibrant.errors import InvalidRequestError
from calibrant.tables import Table
from calibrant.tables.sheet import fold


def add_service_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A service that needs a key gets it from CALIBRANT_API_KEY."
    parser.add_argument("--url", help=f"the service (CALIBRANT_URL; default: {DEFAULT_URL})")
    parser.add_argument(
        "--timeout", type=float, default=DEFAULT_TIMEOUT, help="seconds for each request (default: %(default)g)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_query_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="forecast", help="a surrogate, an encoder, whiten or forecast (default)")
    parser.add_argument("--domain", help="without it, a surrogate answers as the source model")
    parser.add_argument("--version", type=int, help="a retained version, in place of the active one")
    parser.add_argument("--inputs", type=Path, metavar="FILE", help="rows of inputs, or a forecast's external inputs")
    parser.add_argument("--history", type=Path, metavar="FILE", help="recent states to forecast from")
    parser.add_argument("--interval", type=float, metavar="LEVEL", help="bounds at this level, such as 0.9")
    parser.add_argument("--joint", action="store_true", help="bounds that hold for all of a row's outputs together")


@contextmanager
def connect(arguments: argparse.Namespace) -> Iterator[Client]:
    """A client whose warnings the command prints itself."""
    with warnings.catch_warnings(), Client(arguments.url, timeout=arguments.timeout) as client:
        warnings.simplefilter("ignore", CalibrantWarning)
        yield client


def misuse(message: str) -> InvalidRequestError:
    return InvalidRequestError("invalid_option", message)


class Reader:
    """Reads a command's files against the columns of its model or, if one is given, of its domain."""

    def __init__(
        self, client: Client, arguments: argparse.Namespace, domain: str | None = None, group: str | None = None
    ) -> None:
        self._arguments, self._group = arguments, group
        self.model = client.model(arguments.model)
        self.forecasts = self.model.kind in ("forecast", "encoder")
        self.tables: list[Table] = []
        # A surrogate's names hold for every domain. Others come from the rows that the domain was calibrated on.
        named: Model | Calibration = self.model
        if domain is not None and not (self.model.kind == "surrogate" and named.input_names and named.output_names):
            named = client.domain(arguments.model, domain, version=arguments.version)
        self.input_names, self.output_names = named.input_names, named.output_names
        self.input_width, self.output_width = _width(self.model.input_shape), _width(self.model.output_shape)
        if self.model.kind == "encoder":
            # An encoder's inputs are the trajectory's states.
            self.output_names, self.output_width = self.output_names if domain else named.input_names, self.input_width
            self.input_names, self.input_width = self.input_names if domain else None, None

    def check_table(self) -> None:
        """One file can hold both the inputs and the outputs only if their names tell them apart."""
        arguments = self._arguments
        if arguments.table is None:
            return
        if arguments.inputs or arguments.outputs:
            raise misuse("--table stands for both --inputs and --outputs: give it alone")
        if self.model.kind != "surrogate" or not (self.input_names and self.output_names):
            raise misuse("--table needs a surrogate with named columns: use --inputs, --outputs or --trajectory")
        if shared := set(map(fold, self.input_names)) & set(map(fold, self.output_names)):
            raise misuse(f"{min(shared)!r} names both an input and an output: give --inputs and --outputs apart")

    def inputs(self, path: Path | None) -> Table | None:
        return self._read(path, self.input_names, self.input_width, series=False)

    def outputs(self, path: Path | None) -> Table | None:
        return self._read(path, self.output_names, self.output_width, series=False)

    def states(self, path: Path | None) -> Table | None:
        return self._read(path, self.output_names, self.output_width, series=True)

    def _read(self, path: Path | None, wanted: list[str] | None, width: int | None, *, series: bool) -> Table | None:
        if path is None:
            return None
        table = read_file(self._arguments, path, wanted=wanted, width=width, series=series, group=self._group)
        if table.names is None and path == getattr(self._arguments, "table", None):
            raise misuse(f"--table {path} needs column names, to tell the inputs from the outputs")
        if table.names and not wanted and width:
            print_note(f"{path}: {self.model.name} has no names for these columns, so they go by position")
        self.tables.append(table)
        return table


def _width(shape: list[int] | None) -> int | None:
    return None if shape is None else math.prod(shape)
