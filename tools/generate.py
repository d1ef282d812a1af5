"""Write the files that are made from the code: two pages of reference, and rune's TextMate grammar.

`make reference` runs this, and tests/test_reference.py fails if a file is out of date.
"""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path

import click

import cell
from cell_cli.main import TASKS, cli
from cell_rune.highlighting import KEYWORDS, NAME, SOFT_KEYWORDS, SUBJECTS
from cell_rune.library.catalogue import BUILTINS, SECTIONS, Entry

ROOT = Path(__file__).resolve().parents[1]
RANGE = re.compile(r"\[[\d<=]*x[\d<>=]*\]|; [\d<=]*x[\d<>=.]+(?=\])")  # Click adds a number's bounds, such as [x>=1].
NOTICE = "<!-- `make reference` writes this page from the code. Edit {} instead. -->"

COMMANDS_INTRODUCTION = """\
This page has the same text as `cell COMMAND --help`. [The command line](cli.md) explains what all commands share:
how to name a cell or give a value, what an answer holds, and the codes of errors. Every command takes these
options, before or after its name."""

BUILTINS_INTRODUCTION = """\
These functions need no import in [rune](../../specs/rune.md). None changes its arguments: `push(xs, 1)` gives a new
list. Each can be passed as a value, as in `map(words, upper)`. An argument with a `?` may be left out.

The last column says what a call counts towards an invocation's limit of [steps](../../specs/rune.md#steps), which
is ten million by default. There, n is the length of the collection, and t is the number of code points that are
read and made, divided by 16. A value's *weight* is 10 for each list or map, 1 for each item, 3 for each key, and 1
for each 16 code points, as if nothing were shared."""

SECTION_NOTES = {
    "The calendar and chance": (
        'A time is in Unix milliseconds. A zone is an IANA name, and defaults to `"UTC"`. '
        "[The specification](../../specs/rune.md#the-calendar-and-chance) says what happens when the clocks change."
    ),
    "Acts": (
        "An act reaches outside the program, so it needs a grant, such as `--allow send`. "
        "[The specification](../../specs/rune.md#acts) has the rules for times and messages."
    ),
}


def table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join("| " + " | ".join(text.replace("|", r"\|") for text in line) + " |" for line in lines)


def prose(text: str) -> str:
    """Help is plain text apart from its backticks, so the marks that Markdown would act on are escaped."""
    return re.sub(r"(`[^`]*`)|([<*~])", lambda found: found[1] or f"\\{found[2]}", text)


def option_rows(command: click.Command, context: click.Context) -> dict[str, list[str]]:
    records = (each.get_help_record(context) for each in command.params if isinstance(each, click.Option))
    return {
        names: [f"`{names}`", prose(" ".join(RANGE.sub("", text).split()))] for names, text in filter(None, records)
    }


def describe_command(name: str, parent: click.Context, shared: set[str]) -> Iterator[str]:
    assert isinstance(parent.command, click.Group)
    command = parent.command.get_command(parent, name)
    assert command and command.help, f"{name} has no help"
    context = click.Context(command, parent, name)
    yield f"### {context.command_path}"
    yield prose(inspect.cleandoc(command.help))
    if isinstance(command, click.Group):
        for inner in command.list_commands(context):
            yield from describe_command(inner, context, shared)
        return
    examples = inspect.cleandoc((command.epilog or "").partition("Example:")[2])
    yield f"```text\n{examples}\n```"
    yield f"Usage: `{' '.join([context.command_path, *command.collect_usage_pieces(context)])}`"
    if rows := [row for names, row in option_rows(command, context).items() if names not in shared]:
        yield table(["Option", "Meaning"], rows)


def commands_page() -> str:
    context = click.Context(cli, info_name="cell")
    shared = option_rows(cli, context)
    del shared["--version"]
    tasks = {task: " ".join(modules.values()).split() for task, modules in TASKS.items()}
    index = [[task, ", ".join(f"[{name}](#cell-{name})" for name in names)] for task, names in tasks.items()]
    parts = ["# Commands", NOTICE.format("the commands in cli/cell_cli/commands"), table(["Task", "Commands"], index)]
    parts += [COMMANDS_INTRODUCTION, table(["Option", "Meaning"], [*shared.values()])]
    for task, names in tasks.items():
        parts += [f"## {task}", *(part for name in names for part in describe_command(name, context, {*shared}))]
    return "\n\n".join(parts) + "\n"


def builtin_row(entry: Entry) -> list[str]:
    example = f" `{entry.example}` is `{json.dumps(cell.evaluate(entry.example).state)}`." if entry.example else ""
    return [f"`{entry.signature}`", entry.meaning + example, entry.steps]


def builtins_page() -> str:
    parts = ["# Built-ins", NOTICE.format("rune/cell_rune/library/catalogue.py"), BUILTINS_INTRODUCTION]
    for title, entries in SECTIONS.items():
        rows = table(["Built-in", "What it does", "Steps"], [*map(builtin_row, entries)])
        parts += filter(None, [f"## {title}", SECTION_NOTES.get(title), rows])
    return "\n\n".join(parts) + "\n"


def textmate_grammar() -> str:
    """Where two rules match at the same place, the earlier one wins."""

    def rule(scope: str, pattern: str) -> dict[str, object]:
        return {"name": f"{scope}.rune", "match": pattern}

    def groups(pattern: str, *scopes: str) -> dict[str, object]:
        return {"match": pattern, "captures": {n: {"name": f"{scope}.rune"} for n, scope in enumerate(scopes, 1)}}

    escapes = [rule("constant.character.escape", r'\\(["\\/bfnrt]|u\h{4})'), rule("invalid.illegal.escape", r"\\.")]
    patterns = [
        rule("comment.line.documentation", r"///(?!/).*"),
        rule("comment.line.double-slash", r"//.*"),
        {"name": "comment.block.rune", "begin": r"/\*", "end": r"\*/"},
        {"name": "string.quoted.double.rune", "begin": '"', "end": '"|$', "patterns": escapes},
        rule("constant.numeric", r"\b(0[xX][\h_]+|\d[\d_]*(\.\d[\d_]*)?([eE][-+]?\d+)?)"),
        rule("variable.language", rf"~({'|'.join(SUBJECTS)})\b"),
        groups(rf"\b(host)(::)({NAME})", "support.function", "punctuation.accessor", "entity.name.function"),
        rule("keyword.operator.spread", r"\.\."),
        groups(rf"(\.)({NAME})", "punctuation.accessor", "variable.other.property"),
        rule("variable.other.property", rf"{NAME}(?=\s*:(?!:))"),
        groups(rf"\b(fn)\s+({NAME})", "keyword.control", "entity.name.function"),
        rule("keyword.control", rf"\b({'|'.join(KEYWORDS)})\b"),
        rule("keyword.control", rf"\b({'|'.join(SOFT_KEYWORDS)})"),
        rule("constant.language", r"\b(true|false|null)\b"),
        rule("variable.language", r"\bevent\b"),
        rule("support.function", rf"\b({'|'.join(map(re.escape, BUILTINS))})(?=\s*\()"),
        rule("variable.other", NAME),
        rule("keyword.operator", r"=>|[=!<>]=?|&&|\|\|?|[-+*/%]"),
    ]
    grammar = {"name": "Rune", "scopeName": "source.rune", "fileTypes": ["rune"], "patterns": patterns}
    return json.dumps({"comment": "`make reference` writes this file.", **grammar}, indent=2) + "\n"


FILES = {
    "docs/reference/commands.md": commands_page,
    "docs/reference/builtins.md": builtins_page,
    "editors/vscode/rune.tmLanguage.json": textmate_grammar,
}

if __name__ == "__main__":
    for path, make in FILES.items():
        (ROOT / path).write_text(make(), encoding="utf-8")
