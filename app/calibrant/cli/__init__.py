"""The `calibrant` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from calibrant.errors import CalibrantError

# Name: module, summary. Only the chosen module is imported, which keeps `--help` quick.
_COMMANDS = {
    "demo": ("demo", "run the whole job on a power grid and a chaotic system"),
    "serve": ("serve", "start the service"),
    "train": ("train", "train a surrogate or an encoder on source data"),
    "add": ("add", "install your own .onnx or .pt2 model"),
    "calibrate": ("calibrate", "calibrate one domain or many from files"),
    "predict": ("predict", "predict from a file, or forecast"),
    "evaluate": ("evaluate", "score a calibration on labelled rows"),
    "models": ("models", "list a service's models"),
    "domains": ("domains", "list, show, roll back, pin or delete a model's domains"),
    "refit": ("refit", "fit a model's domains again from their stored rows"),
    "export": ("store_export", "write a store's calibrations to a file"),
    "import": ("store_import", "read exported calibrations into a store"),
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="calibrant", description="Serve a neural surrogate and adapt it to a new domain in closed form."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = import_module(f"{__name__}.{module_name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(words)
    try:
        arguments.run(arguments)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (CalibrantError, OSError) as error:
        return _report(error)
    except Exception as error:
        from calibrant.faults import translate  # It imports torch, which most commands never need.

        if (known := translate(error)) is None:
            raise
        return _report(known)
    except KeyboardInterrupt:
        return 130
    return 0


def _report(error: Exception) -> int:
    line = "".join(letter if letter.isprintable() else " " for letter in str(error))
    print(f"calibrant: {line}", file=sys.stderr)
    return 1
