"""`calibrant refit`: fit domains again from their stored rows, as after a model's weights were replaced."""

import argparse

from calibrant.cli.fits import fit_each
from calibrant.cli.remote import add_service_options, connect
from calibrant.cli.terminal import print_note


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--domain", nargs="+", action="extend", help="these domains (default: the outdated ones)")
    which.add_argument("--all", action="store_true", help="every domain, outdated or not")
    add_service_options(parser)


def run(arguments: argparse.Namespace) -> None:
    with connect(arguments) as client:
        if arguments.domain:
            domains = list(dict.fromkeys(arguments.domain))
        else:
            domains = [each.domain for each in client.domains(arguments.model) if each.outdated or arguments.all]
        if not domains:
            print_note(f"no domain of {arguments.model} needs a refit")
        fit_each(domains, lambda domain: client.refit(arguments.model, domain), as_json=arguments.json)
