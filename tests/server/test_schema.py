"""Generated requests, from the server's own OpenAPI document, meet no server error."""

import dataclasses
import os

import jsonschema
import msgspec
import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import cell
from cell.server.schemas import Schemas
from cell.transport.decoding import all_commands
from support import TOOL

EXAMPLES = int(os.environ.get("SCHEMA_EXAMPLES", 5))
WAITS = ("wait", "seconds")

ODD = [None, True, -1, 0, 2**64, 2**255, -(2**255), 0.5, "", "\0", "é" * 300, "host", "f" * 64, [], [None], [[]], {}]
ODD += [[1, 0], [2**64, -1], {"host": [1, 0]}, {"host": [2**64, -1]}, {"": 1}]
ODD += [["id", "e", number, number, 0, False, [[0, "host", 1]], [number], [], [], None, None] for number in (0, 2**64)]


@pytest.fixture
def waiting(user):
    """The ids of an attempt, so that generated requests get further than `not-found`."""
    view = user.post(f"/cells/{user.post('/cells', source=TOOL, allow=['host'])['cell']}/events", event=1)
    taken = user.post(f"/cells/{view['cell']}/operations/{view['operation']}/take")
    return {name: taken[name] for name in ("cell", "operation", "attempt")}


@pytest.mark.soak
def test_schemathesis_finds_no_server_error(served, user, waiting):
    schema = schemathesis.openapi.from_dict(served.http.get(f"{served.url}/openapi.json").json())
    schema.validate()
    for result in schema.exclude(path_regex="/tallies/|/commands/").get_all_operations():

        @settings(max_examples=EXAMPLES, phases=[Phase.generate])
        @given(result.ok().as_strategy(), st.booleans())
        def check(case, real):
            for fields in (case.path_parameters, case.body):
                if isinstance(fields, dict):
                    fields.update({name: id for name, id in waiting.items() if name in fields and real})
                    fields.pop("wait", None)
            case.call_and_validate(served.url, headers=user.headers, checks=[schemathesis.checks.not_a_server_error])

        check()


@pytest.mark.soak
def test_no_argument_of_a_command_makes_a_server_error(user, waiting):
    follow, taker = [0, "local", "n"], [["w", False], {}, 1]
    envelopes = [{}, {"cell": None}, {"cell": ""}, {"follow": follow}, {"follow": [2**64]}, {"taker": taker}]
    for name, command in all_commands().items():
        if not command.role:
            continue
        fitting = {field.name: [*filter(fits(field.type), ["host", 1, *ODD])] for field in dataclasses.fields(command)}
        required = [field.name for field in dataclasses.fields(command) if field.default is dataclasses.MISSING]
        arguments = {field: 0 if field in WAITS else waiting.get(field, fitting[field][0]) for field in required}
        sound = {"id": "0" * 32, "cell": waiting["cell"], "arguments": arguments}
        odd_fields = [{field: odd} for field in fitting.keys() - WAITS for odd in fitting[field]]
        for variant in [*envelopes, *({"arguments": arguments | odd} for odd in odd_fields)]:
            response = user.send("POST", f"/commands/{name}", json=sound | variant)
            assert response.status_code < 500, (name, variant)


def fits(kind):
    def check(value):
        try:
            return msgspec.convert([value], list[kind])
        except msgspec.ValidationError:
            return False

    return check


def test_every_answer_has_a_schema_and_keeps_to_it(served, user, waiting):
    document = served.http.get(f"{served.url}/openapi.json").json()
    for route in (route for methods in document["paths"].values() for route in methods.values()):
        assert all(content["schema"] for content in route["responses"]["200"]["content"].values())

    def check(method, path, **body):
        answer = user.send(method, path.format(**waiting), json=body or None).raise_for_status().json()
        content = document["paths"]["/api/v1" + path.partition("?")[0]][method.lower()]["responses"]["200"]["content"]
        jsonschema.validate(answer, content["application/json"]["schema"] | {"components": document["components"]})

    for path in ("/me", "/cells", "/operations", "/cells/{cell}", "/cells/{cell}/history"):
        check("GET", path)
    check("POST", "/cells/{cell}/operations/{operation}/outcome", attempt=waiting["attempt"], value=1)
    check("GET", "/cells/{cell}/diff?from=0&to=1")
    check("GET", "/cells/{cell}/changes?path=[]")
    check("POST", "/cells/{cell}/events", event=1)
    check("POST", "/cells/{cell}/batches", events=[1])
    check("POST", "/cells/{cell}/grant", act="emit")
    check("POST", "/cells/{cell}/upgrade", source=TOOL, dry_run=True)
    for command in ("verify", "fork", "pause", "resume", "cancel", "dismiss", "retire", "purge"):
        check("POST", "/cells/{cell}/" + command)


def test_two_kinds_of_answer_never_share_a_schema():
    first, second = (type("Twin", (cell.Row,), {"__annotations__": {name: int}}) for name in ("one", "other"))
    schemas = Schemas()
    names = [schemas.of(kind)["$ref"].rpartition("/")[2] for kind in (first, second, first)]
    assert [schemas.named[name]["required"] for name in names] == [["one"], ["other"], ["one"]]
