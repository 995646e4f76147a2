"""`calibrant models`: list a service's models, or one model's columns."""

import argparse
from itertools import zip_longest

from calibrant.cli.remote import add_service_options, connect
from calibrant.cli.terminal import print_json, print_table
from calibrant.client import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="show this model, with its columns")
    add_service_options(parser)


def run(arguments: argparse.Namespace) -> None:
    with connect(arguments) as client:
        models = client.models() if arguments.model is None else [client.model(arguments.model)]
    if arguments.json:
        print_json({"models": [model.json for model in models]} if arguments.model is None else models[0].json)
        return
    print_table(["model", "kind", "inputs", "outputs", "domains", "methods", "error"], map(_row, models))
    if arguments.model is not None and (models[0].input_names or models[0].output_names):
        print()
        print_table(["inputs", "outputs"], zip_longest(models[0].input_names or (), models[0].output_names or ()))


def _row(model: Model) -> list[object]:
    shapes = ["×".join(map(str, shape or ())) for shape in (model.input_shape, model.output_shape)]
    return [model.name, model.kind, *shapes, model.domains, ", ".join(model.methods), model.error]
