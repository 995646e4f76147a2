import dataclasses
import re
from pathlib import Path

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error

from calibrant.settings import Settings, variable


def test_every_example_works_from_top_to_bottom(service):
    statuses = {}
    for template, operations in service.http.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            values = {
                parameter["name"]: next(iter(parameter["examples"].values()))["value"]
                for parameter in operation.get("parameters", ())
                if parameter["required"]
            }
            examples = {"no body": {"value": None}}
            if "requestBody" in operation:
                examples = operation["requestBody"]["content"]["application/json"]["examples"]
            for name, example in examples.items():
                if (method, template) != ("delete", "/models/{model}/domains/{domain}"):
                    response = service.http.request(method, template.format(**values), json=example["value"])
                    statuses[method, template, name] = response.status_code
    statuses["last"] = service.http.delete("/models/forecast/domains/example").status_code
    assert len(statuses) > 20 and {name: status for name, status in statuses.items() if status != 200} == {}


@pytest.mark.parametrize("mode", [GenerationMode.POSITIVE, GenerationMode.NEGATIVE])
def test_schemathesis_finds_no_server_error(guarded, mode):
    schema = schemathesis.openapi.from_url(f"{guarded.url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    for operation in operations:
        if operation.body or (mode == GenerationMode.POSITIVE and operation.path_parameters):

            @settings(max_examples=12, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
            @given(operation.as_strategy(generation_mode=mode))
            def check(case):
                case.call_and_validate(headers={"Authorization": "Bearer write-secret"}, checks=[not_a_server_error])

            check()


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    assert set(re.findall(r"CALIBRANT_\w+", page)) == {variable(field.name) for field in dataclasses.fields(Settings)}
