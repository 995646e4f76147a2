"""Command-line options made from the settings."""

import argparse
import dataclasses

from calibrant.settings import Settings, switch, variable

_FIELDS = {field.name: field for field in dataclasses.fields(Settings) if not field.metadata["secret"]}


def add_settings(parser: argparse.ArgumentParser, *names: str) -> None:
    """Add an option for each named setting, or for all of them."""
    for name in names or _FIELDS:
        field, flag = _FIELDS[name], f"--{name.replace('_', '-')}"
        about = f"{field.metadata['about']} ({variable(name)}; default: {field.default})".replace("%", "%%")
        if field.metadata["parse"] is switch:
            parser.add_argument(flag, action="store_true", default=None, help=about)
        else:
            parser.add_argument(flag, type=field.metadata["parse"], help=about)


def read_settings(arguments: argparse.Namespace) -> Settings:
    return Settings.from_environment(**{name: getattr(arguments, name, None) for name in _FIELDS})
