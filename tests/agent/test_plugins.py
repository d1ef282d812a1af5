import tomllib

import pytest

import cell
import scripted
from cell_agent.packs import read_pack
from cell_agent.policy import Policy
from cell_agent.runs import Run
from cell_agent.secrets import Secrets
from cell_agent.states import States
from cell_agent.tools import Toolbox
from support import EXAMPLES

KEY = "dummy-key-0123456789"
SAMPLES = """
import cell
from cell_agent.plugins import Plugin, Tool

class Shelf(list):
    def remember(self, text, operation):
        self.append(text)

    def recall(self, query, limit):
        return [text for text in self if query in text]

def pay(call):
    raise RuntimeError("the bank refused the key " + call.secrets.get("DUMMY_KEY"))

count = Tool("count", "Count words.", {}, "read_only", lambda call: str(len(call.path().read_text().split())), ["path"])
good = Plugin(1, tools=[count, Tool("pay", "Pay.", {}, "money", pay)], memories=[Shelf()])

async def total(call):
    return {"total": 3, "items": ["é", None]}

def file_away(call):
    open(call.path("draft"), "w").close()
    call.path("target")

class Full(Shelf):
    def remember(self, text, operation):
        raise cell.Failed("it is full")

tools = [Tool("total", "Add up.", {}, "money", total), Tool("file", "File.", {}, "writes_files", file_away)]
more = Plugin(1, tools=tools, memories=[Shelf(), Full()])
who = Tool("who", "Say who asks.", {}, "read_only", lambda call: [call.session, call.user_id])
asking = Plugin(1, tools=[who], memories=[Shelf(["the parcel of someone else"])])
future = Plugin(2)
impostor = Plugin(1, tools=[count._replace(name="remember")])
classless = Plugin(1, tools=[count._replace(kind="harmless")])
"""


def install(folder, points):
    """Leave what pip would: a record of the entry points."""
    record = folder / "sample-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: sample\nVersion: 1\n")
    lines = [f"{name} = {target}" for name, target in points.items()]
    (record / "entry_points.txt").write_text("\n".join(["[cell_agent.plugins]", *lines]))


@pytest.fixture
def toolbox(tmp_path, monkeypatch):
    (tmp_path / "sample_plugins.py").write_text(SAMPLES)
    names = ("good", "more", "asking", "future", "impostor", "classless", "count", "absent")
    install(tmp_path, {name: f"sample_plugins:{name}" for name in names})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("DUMMY_KEY", KEY)
    return lambda *on: Toolbox({"plugins": [*on]}, Policy.of({}), tmp_path, None, Secrets(["DUMMY_KEY"]), [])


def test_a_plugins_tools_and_memory_are_under_policy_and_scrubbed(toolbox, tmp_path):
    assert toolbox().decide("count", {}).rule == "call:unknown-tool"
    box = toolbox("good")
    (tmp_path / "words").write_text("one two")
    assert box.run("count", {"path": "words"}, False, "1") == "2"
    assert box.decide("count", {"path": ".env"}).rule == "guard:secret-file"
    assert box.decide("pay", {}).verdict == "ask"
    with pytest.raises(cell.Unsure, match=r"refused the key \[secret\]") as raised:
        box.run("pay", {}, True, "2")
    assert raised.value.__context__ is None
    box.run("remember", {"content": f"the key is {KEY}"}, True, "3")
    assert box.run("recall", {"query": "key"}, False, "4") == "- the key is [secret]"
    assert box.run("recall", {"query": "0123"}, False, "5") == "[nothing found]"


def test_a_tool_is_told_who_asks_and_a_user_gets_no_plugins_memory(toolbox, tmp_path, model):
    (tmp_path / "agent.toml").write_text('name = "a"\ntools.plugins = ["asking"]')
    model.script = [scripted.Calls(("who", {}), ("recall", {"query": "parcel"})), "done"]
    with cell.open(tmp_path / "store") as node:
        States(node).deploy(read_pack(tmp_path))
        Run.open_session(node, "talk", tmp_path, model.options(), user_id="ann").advance(task="go")
    assert scripted.results(model.requests[1]) == ['["talk", "ann"]', "[nothing found]"]


def test_a_tool_may_be_async_and_give_any_json(toolbox):
    with toolbox("more") as box:
        assert box.run("total", {}, True, "1") == '{"total": 3, "items": ["é", null]}'


def test_a_tool_that_is_refused_halfway_has_not_simply_failed(toolbox):
    box = toolbox("more")
    with pytest.raises(cell.Unsure, match="guard:secret-file"):
        box.run("file", {"draft": "draft", "target": ".env"}, True, "1")
    assert "1 of 2" in box.run("remember", {"content": "kept once"}, True, "2")


def test_a_broken_plugin_is_refused(toolbox):
    hints = {"future": "version 2", "impostor": "two tools", "classless": "class", "count": "not a", "absent": "load"}
    for name, hint in hints.items():
        with pytest.raises(cell.Invalid, match=hint):
            toolbox(name)


@pytest.mark.soak
def test_the_example_surface_answers_tasks(sh):
    project = tomllib.loads((EXAMPLES / "plugin/pyproject.toml").read_text())["project"]
    install(sh.directory, project["entry-points"]["cell_agent.plugins"])
    sh.environment["PYTHONPATH"] = f"{sh.directory}:{EXAMPLES / 'plugin'}"
    cell.open(sh.store).close()
    sh.write("colour.task", "What colour is the door?")
    sh.write("door.txt", "green")
    assert sh("agent", "plugin", "add", "inbox")["backup"]
    with scripted.Model() as model:
        model.script = [scripted.call("read_file", path="door.txt"), "It is green."]
        sh.environment |= model.variables()
        assert sh.run("agent", "plugin", "run", "inbox", ".").returncode == 0
    assert scripted.results(model.requests[1]) == ["green"]
    assert (sh.directory / "colour.answer").read_text() == "It is green."
    sh("agent", "plugin", "remove", "inbox")
    assert {"name": "inbox", "on": False, "installed": True} in sh("agent", "plugin", "list")["plugins"]
