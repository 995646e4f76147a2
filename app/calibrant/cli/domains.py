"""`calibrant domains`: list domains, or show, roll back, pin or delete one."""

import argparse

from calibrant.cli.remote import add_service_options, connect, misuse
from calibrant.cli.terminal import print_json, print_note, print_table, print_warning, visible
from calibrant.client import Change, Client, Version
from calibrant.settings import positive

_LISTED = 1000
_HEADINGS = ["version", "created (UTC)", "method", "samples", "state", "warnings"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="whose domains (default: list those of every model)")
    parser.add_argument("--domain", help="show this domain's versions and diagnostics")
    parser.add_argument("--limit", type=positive, help=f"domains for each model (default: {_LISTED}; with --json, all)")
    parser.add_argument("--after", metavar="DOMAIN", help="list from the next name on")
    change = parser.add_mutually_exclusive_group()
    change.add_argument("--rollback", type=int, metavar="VERSION", help="make this version the active one")
    change.add_argument("--pin", type=int, metavar="VERSION", help="keep this version however many follow")
    change.add_argument("--unpin", type=int, metavar="VERSION", help="let this version expire")
    change.add_argument("--delete", action="store_true", default=None, help="delete the domain, with all its versions")
    add_service_options(parser)


def run(arguments: argparse.Namespace) -> None:
    changes = any(getattr(arguments, name) is not None for name in ("rollback", "pin", "unpin", "delete"))
    if (changes or arguments.domain is not None) and None in (arguments.model, arguments.domain):
        raise misuse("name the domain with both --model and --domain")
    with connect(arguments) as client:
        if changes:
            change, done = _change(client, arguments)
            if arguments.json:
                print_json(change.json)
            else:
                print(visible(f"{change.domain}: {done}"))
        elif arguments.domain is not None:
            _show(client, arguments)
        else:
            _list(client, arguments)


def _change(client: Client, arguments: argparse.Namespace) -> tuple[Change, str]:
    model, domain = arguments.model, arguments.domain
    if arguments.rollback is not None:
        return client.rollback(model, domain, arguments.rollback), f"version {arguments.rollback} is active"
    if arguments.pin is not None:
        return client.pin(model, domain, arguments.pin), f"version {arguments.pin} is pinned"
    if arguments.unpin is not None:
        return client.unpin(model, domain, arguments.unpin), f"version {arguments.unpin} is not pinned"
    return client.delete(model, domain), "deleted"


def _list(client: Client, arguments: argparse.Namespace) -> None:
    limit = arguments.limit or (None if arguments.json else _LISTED)
    models = [arguments.model] if arguments.model else [model.name for model in client.models() if model.kind]
    listed = {model: client.domains(model, after=arguments.after, limit=limit and limit + 1) for model in models}
    rows = [(model, version) for model, versions in listed.items() for version in versions[:limit]]
    if arguments.json:
        print_json({"domains": [{"model": model, **version.json} for model, version in rows]})
    else:
        print_table(["model", "domain", *_HEADINGS], [[model, each.domain, *_row(each)] for model, each in rows])
    for model, versions in listed.items():
        if limit and len(versions) > limit:
            print_note(f"{model} has more domains: continue with --after {versions[limit - 1].domain!r}")


def _show(client: Client, arguments: argparse.Namespace) -> None:
    versions = client.versions(arguments.model, arguments.domain)
    active = client.domain(arguments.model, arguments.domain)
    if arguments.json:
        print_json({**active.json, "versions": [version.json for version in versions]})
        return
    print_table(_HEADINGS, map(_row, versions))
    print()
    figures = {name: value for name, value in active.diagnostics.items() if isinstance(value, int | float | str)}
    if reason := figures.pop("reason", None):
        print(visible(str(reason)), end="\n\n")
    print_table(["diagnostic", f"version {active.version}"], figures.items())
    for warning in active.warnings:
        print_warning(warning)


def _row(version: Version) -> list[object]:
    state = ", ".join(name for name in ("active", "pinned", "outdated") if getattr(version, name))
    created = version.created[:19].replace("T", " ")
    method = version.chosen or version.method
    return [version.version, created, method, version.n_samples, state, ", ".join(version.warnings)]
