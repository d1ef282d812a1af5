import pytest

import cell
from cell_agent.packs import STARTERS, read_pack


@pytest.mark.parametrize("starter", STARTERS)
def test_init_gives_an_agent_that_is_ready(agent, model, starter):
    agent.environment = {}
    agent("agent", "init", "--pack", starter, "--model", "mine", "--base-url", model.options()["base_url"])
    assert agent("pack", "validate")["name"] == starter
    assert agent("doctor")["ok"] and model.requests == []
    model.script = ["hello"]
    assert agent("agent", "run", "-", stdin="hi")["answer"] == "hello"
    assert model.requests[0]["model"] == "mine"
    agent.refused("conflict", "agent", "init", "--pack", "coder")


def test_doctor_names_what_is_missing(agent):
    assert "cell agent init" in agent.refused("not-found", "doctor")["error"]
    agent("agent", "deploy", agent.write("agent.toml", 'name = "a"\nsecrets = ["TOKEN"]'))
    agent.write("agent.toml", 'name = "b"')
    del agent.environment["CELL_MODEL"]
    assert agent.refused("invalid", "doctor")["error"].endswith("pack, model, secrets")


def test_a_pack_brings_its_own_loop_and_skills_and_outlives_its_files(agent, model):
    files = {
        "agent.toml": '\ufeffname = "once"\r\nloop = "once.rune"\r\nskills = ["tea.md"]\r\n',
        "once.rune": "upper(host::model(host::brief({task: event.task, messages: []})).text)",
        "tea.md": "Warm the pot.",
    }
    for name, text in files.items():
        agent.write(name, text)
    agent("agent", "deploy", ".")
    for name in files:
        (agent.directory / name).unlink()
    model.script = ["quiet"]
    assert agent("agent", "run", "tea")["answer"] == "QUIET"
    assert "Warm the pot." in model.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name =", "not TOML"),
        ("name = 2027-01-01", "date"),
        ("name = " + "[" * 100_000, "nesting"),
        ('description = "x"', "needs a name"),
        ('name = "a"\nskill = []', "did you mean `skills`"),
        ('name = "a"\nskills = [1]', "list of texts"),
        ('name = "a"\nskills = ["gone.md"]', "no file"),
        ('name = "a"\nloop = "pay.rune"', "`charge`"),
        ('name = "a"\nloop = "agent.toml"', "agent.toml:1"),
        ('name = "a"\nbudgets.steps = 0', "budgets.steps"),
        ('name = "a"\nbudgets.prompt = 100', "held back"),
        ('name = "a"\nmodel.provider = "other"', "no provider"),
        ('name = "a"\nmodel.api_key = "x"', "no setting"),
        ('name = "a"\ntools.builtin = ["fly"]', "fly"),
        ('name = "a"\npolicy.allow = [{}]', "no condition"),
        ('name = "a"\nidentity = "use sk-dummy-123456"', "secret"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_manifest_is_refused_with_its_fault(tmp_path, monkeypatch, text, words):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-dummy-123456")
    (tmp_path / "agent.toml").write_text(text)
    (tmp_path / "pay.rune").write_text("host::charge(1)")
    with pytest.raises(cell.Error) as refusal:
        read_pack(tmp_path)
    assert words in str(refusal.value)
