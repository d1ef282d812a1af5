"""An ordinary mistake gets a message that names its cause, and advice that works."""

import json
import re

import pytest

import cell
from cell_cli.inputs import read_source, read_value
from support import COUNTER


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "it is empty"),
        (" \r\n", "it is empty"),
        ('// an order\n{"a": 1}', "line 1, column 1: this is a comment"),
        ('{"a": 1 # one\n}', "line 1, column 9: this is a comment"),
        ('```json\n{"a": 1}\n```', "Markdown fence"),
        ("{'a': 1}", "not single ones"),
        ("{“a”: 1}", "curly quote"),
        ('{"a": None}', "true, false and null"),
        ('{"a": 1,\n}', "no comma after the last item"),
        ("[1,]", "no comma after the last item"),
        ("{a: 1}", "keys need double quotes"),
        ("[01234]", "cannot begin with 0"),
        ('{"a": [1', "before its brackets are closed"),
        ("10\n2\n", "give `--lines FILE`"),
    ],
)
def test_a_file_that_is_not_json_is_told_why(tmp_path, content, said):
    (path := tmp_path / "event.json").write_text(content, encoding="utf-8")
    with pytest.raises(cell.Invalid, match=re.escape(said)):
        read_value(f"@{path}")


def test_an_argument_that_is_not_json_is_told_what_the_shell_needs():
    for argument, said in {"hello": """'"hello"'""", "{a:1}": """'{"item": "lamp"}'""", __file__: "write @"}.items():
        with pytest.raises(cell.Invalid, match=re.escape(said)):
            read_value(argument)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "line 1, column 1: expecting value"),
        ("[1, ]", "line 1, column 5: expecting value"),
        ('{"a": 1,\n}', "line 2, column 1: expecting property name enclosed in double quotes"),
    ],
)
def test_the_reason_that_a_program_catches_never_changes_so_that_histories_replay_on_any_python(text, reason):
    caught = cell.evaluate(f"try {{ from_json({json.dumps(text)}) }} catch why {{ why }}").state
    assert caught == f"error: invalid JSON at {reason}"


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("\n", "is empty"),
        ("```rune\n1\n```", "Markdown fence"),
        ("“a”", "curly quote"),
        ('let n = 1; f"order-{n}"', "join it with `+`"),
        ("event ? 1 : 2", "if a { b } else { c }"),
        ("await host::pay(1)", "needs no `await`"),
        ("let mut x = 1; x", "needs no `mut`"),
        ("1 === 1", "compares with `==`"),
        ("map([1], x => x)", "a function is `fn(x) { … }`"),
        ("for i in 0..3 { } 1", "`range(from, to)`"),
        ('throw "x"', "`fail(…)`"),
        ("print(1); 1", "`emit`"),
    ],
)
def test_the_habits_of_other_languages_are_answered_with_runes_way(source, said):
    with pytest.raises(cell.Syntax, match=re.escape(said)):
        cell.check(source)


def test_a_refusal_for_size_gives_the_size(tmp_path):
    counter = cell.testing.Node().create(COUNTER)
    with pytest.raises(cell.Limit, match="limit of 16 MiB: it is 17,000,005 bytes"):
        counter.submit("x" * 17_000_000)
    with pytest.raises(cell.Limit, match="it is over 33,554,432 bytes"):
        counter.submit(["x" * 1_000_000] * 1000)
    with pytest.raises(cell.Limit, match="is 1,100,000 bytes"):
        cell.check("1" * 1_100_000)
    (path := tmp_path / "large.rune").write_text("1" * 3_000_000)
    with pytest.raises(cell.Limit, match="is 3,000,000 bytes"):
        read_source(str(path))


def test_the_advice_for_a_conflict_in_a_stream_works():
    counter = cell.testing.Node().create(COUNTER)
    counter.submit_many([1, 20], nonce="p")
    with pytest.raises(cell.Conflict, match="leave out the first 1 and submit the rest under a new nonce"):
        counter.submit_many([1, 300, 4000], nonce="p")
    assert counter.submit_many([300, 4000], nonce="q").state == 4321


def test_what_is_mistaken_for_a_cell_or_a_program_is_pointed_to_its_command(sh):
    source, python = sh.write("counter.rune", COUNTER), sh.write("app.py", "")
    assert "cell agent run" in sh.refused("not-found", "run", "Summarise the repo")["error"]  # There is no store yet.
    sh("deploy", source)
    for code, line, said in [
        ("not-found", ["run", "Summarise the repo"], "cell agent run"),
        ("not-found", ["run", source], "cell eval FILE"),
        ("not-found", ["submit", "counter", 1], "named counter/KEY"),
        ("not-found", ["deploy", "counter"], "did you mean counter.rune?"),
        ("invalid", ["create", python], "is Python"),
        ("invalid", ["work", source], "is rune"),
        ("invalid", ["submit", "counter/a", "--lines", sh.write("list.json", "[\n1\n]")], "jq -c '.[]'"),
    ]:
        assert said in sh.refused(code, *line)["error"]


def test_wrong_usage_shows_the_right_one(sh):
    assert "cell agent run" in sh.run("run", "Summarise", "the", "repo").stderr
    assert "cell start order/1042 '{" in sh.run("start", "order", "1042", "{}").stderr
    assert "Did you mean 'history'?" in sh.run("logs").stderr
