"""Generated requests, from the server's own OpenAPI document, meet no server error."""

import os

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from cell.server.commands import COMMANDS
from support import TOOL

EXAMPLES = int(os.environ.get("SCHEMA_EXAMPLES", 5))
WAITS = ("wait", "seconds")

ODD = [None, True, -1, 0, 2**64, 2**255, -(2**255), 0.5, "", "\0", "é" * 300, "host", "f" * 64, [], [None], [[]], {}]
ODD += [{"host": [1, 0]}, {"host": [2**64, -1]}, {"": 1}]


@pytest.fixture
def waiting(user):
    """The ids of an attempt, so that generated requests get further than `not-found`."""
    view = user.post(f"/cells/{user.post('/cells', source=TOOL, allow=['host'])['cell']}/events", event=1)
    taken = user.post(f"/cells/{view['cell']}/operations/{view['operation']}/take")
    return {name: taken[name] for name in ("cell", "operation", "attempt")}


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


def test_no_argument_of_a_command_makes_a_server_error(user, waiting):
    usual = {str: "host", int: 1, float: 0, bool: False, list: [1], list[str]: ["host"], dict: {}, object: 1}
    follow, taker = {"until": 0, "origin": "local", "nonce": "n"}, {"worker": "w", "acts": {}, "room": 1}
    for name, command in COMMANDS.items():
        arguments = {field: waiting.get(field, usual[about.kind]) for field, about in command.arguments.items()}
        arguments = {field: value for field, value in arguments.items() if command.arguments[field].default is not None}
        sound = {"id": "0" * 32, "cell": waiting["cell"], "arguments": arguments}
        variants = [
            {},
            {"cell": None},
            {"cell": ""},
            {"follow": follow},
            {"follow": {"until": 2**64}},
            {"taker": taker},
        ]
        for field, about in command.arguments.items():
            fitting = [odd for odd in ODD if type(odd) is type(usual[about.kind]) or about.kind is object]
            variants += [{"arguments": arguments | {field: odd}} for odd in fitting if field not in WAITS]
        for variant in variants:
            response = user.send("POST", f"/commands/{name}", json=sound | variant)
            assert response.status_code < 500, (name, variant)
