"""What is made from the code is current, and the highlighters and the catalogue know what the compiler knows."""

import re
import runpy
import tomllib
from importlib.metadata import EntryPoint

import pytest
from pygments.token import Error, Keyword, Name

import cell
from cell_rune.compiler.builtins import BUILTIN_NAMES
from cell_rune.compiler.soft_keywords import FORMS
from cell_rune.highlighting import KEYWORDS, RuneLexer
from cell_rune.library.catalogue import BUILTINS
from support import EXAMPLES, ROOT

GENERATED = runpy.run_path(ROOT / "tools" / "generate.py")["FILES"]


@pytest.mark.parametrize("path", GENERATED)
def test_a_generated_file_is_current(path):
    assert (ROOT / path).read_text(encoding="utf-8") == GENERATED[path](), "run `make reference`"


def test_each_builtin_has_a_signature_with_the_numbers_of_arguments_that_compile():
    assert sorted(BUILTINS) == sorted([*BUILTIN_NAMES, "host.all", "child.all"])
    for name, entry in BUILTINS.items():
        named = re.findall(r"\w+\??", entry.signature.removeprefix(name))
        fewest, most = sum(not each.endswith("?") for each in named), 4 if "…" in entry.signature else len(named)
        for count in range(5):
            source = f"{name}({', '.join(['event'] * count)}); 0"
            if fewest <= count <= most:
                cell.check(source)
            else:
                with pytest.raises(cell.Syntax, match=re.escape(f"is given {count}; write `{entry.signature}`")):
                    cell.check(source)


def tokens(source):
    return [(kind, text) for kind, text in RuneLexer().get_tokens(source) if text.strip()]


def test_the_highlighters_have_the_keywords_of_the_grammar():
    grammar = (ROOT / "rune/cell_rune/compiler/grammar.lark").read_text()
    assert set(KEYWORDS) == set(re.findall(r'"([a-z]+)"', grammar))
    soft = {word.lower() for line in re.findall(r"%declare (.*)", grammar) for word in line.split()}
    soft -= {"literal", "name", "number", "operator", "subject", "text"}
    source = 'workflow; import "a.rune" as a; initial 0; undo { } receive { after 5 => 1 }'
    assert {text for kind, text in tokens(source) if kind is Keyword} == soft | {*FORMS, "workflow", "as"}


def test_a_key_or_a_variable_is_not_highlighted_as_a_keyword():
    source = "let after = {if: x.match, len: undo}; for initial in after { len(~mem) }"
    assert [text for kind, text in tokens(source) if kind is Keyword] == ["let", "for", "in"]
    assert [text for kind, text in tokens(source) if kind in Name.Builtin] == ["len", "~mem"]


def test_the_lexer_that_the_entry_point_names_reads_every_program():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert EntryPoint("rune", project["entry-points"]["pygments.lexers"]["rune"], "").load() is RuneLexer
    programs = [*EXAMPLES.glob("*.rune"), *(ROOT / "agent").rglob("*.rune")]
    assert len(programs) > 10
    assert [(path.name, text) for path in programs for kind, text in tokens(path.read_text()) if kind is Error] == []
