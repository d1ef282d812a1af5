"""Reading a pack's TOML manifest, and refusing one that could not run."""

import json
import tomllib
from dataclasses import fields
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

import cell
from cell_agent import models
from cell_agent.own import MANIFEST
from cell_agent.packs.pack import ACTS, STOCK_LOOP, Budgets, Pack
from cell_agent.policy import Policy
from cell_agent.tools.checking import check_settings

HERE = Path(__file__).parent
STARTERS = ("reader", "coder")  # The first is the default.
FILE_BYTES = 1 << 20

KEYS: dict[str, type] = {
    "name": str, "description": str, "identity": str, "loop": str, "skills": list, "secrets": list,
    "model": dict, "budgets": dict, "tools": dict, "policy": dict,
}  # fmt: skip
MODEL_EXAMPLE = """\
# [model]
# provider = "openai"                       # or "anthropic"
# name = "qwen3"
# base_url = "http://127.0.0.1:11434/v1"    # without it, the provider's own service
"""
KINDS = {
    str: "text",
    int: "a whole number",
    list: "a list of texts",
    dict: "a table",
    float: "a number",
    bool: "true or false",
}


def _starter_file(name: str) -> Path:
    return HERE / "starters" / f"{name}.toml"


@cache
def starter(name: str) -> Pack:
    return read_pack(name)


def write_starter(name: str, path: Path, model: dict[str, Any]) -> None:
    """Write a copy of a starter to edit, with its [model] table filled in or as a comment."""
    models.check_settings(model)
    settings = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in model.items())
    table = f"[model]\n{settings}" if model else MODEL_EXAMPLE
    path.write_text(f"{_starter_file(name).read_text('utf-8')}\n{table}", "utf-8", "replace")


def read_pack(given: str | Path) -> Pack:
    """Read a pack from a starter's name, a manifest, or a directory that holds `agent.toml`."""
    path = _starter_file(str(given)) if given in STARTERS else Path(given)
    path = path / MANIFEST if path.is_dir() else path
    try:
        table = tomllib.loads(_text(path))
        json.dumps(table, allow_nan=False)
    except tomllib.TOMLDecodeError as error:
        raise cell.Invalid(f"{path} is not TOML: {error}") from None
    except (TypeError, ValueError, RecursionError):
        raise cell.Invalid(f"{path} holds a date, an infinity or very deep nesting, and a pack cannot") from None
    try:
        return _pack(table, path)
    except cell.Invalid as error:
        raise cell.Invalid(f"{path}: {error}") from None


def check_manifest(given: object) -> None:
    """Check a starter's name, or a manifest as TOML or as an object. No file that it names is read."""
    try:
        if isinstance(given, str) and given in STARTERS:
            return
        table = tomllib.loads(given) if isinstance(given, str) else given
        if not isinstance(table, dict):
            raise cell.Invalid("it is not an object")
        _check_table(table, KEYS, "")
        _pack({key: value for key, value in table.items() if key not in ("loop", "skills")}, HERE / MANIFEST)
    except (cell.Invalid, tomllib.TOMLDecodeError, RecursionError) as error:
        raise cell.Invalid(f"`pack` must be {' or '.join(STARTERS)}, or a valid manifest: {error}") from None


def _pack(table: dict[str, Any], path: Path) -> Pack:
    _check_table(table, KEYS, "")
    if not table.get("name"):
        raise cell.Invalid('it needs a name, such as name = "helper"')
    _check_table(table.get("model", {}), models.SETTINGS, "model.")
    models.check_settings(table.get("model", {}))
    check_settings(table.get("tools", {}), Policy.of(table.get("policy", {})))
    loop = path.parent / table["loop"] if "loop" in table else STOCK_LOOP
    skills = {name: path.parent / name for name in table.get("skills", [])}
    read_in: dict[str, Any] = {
        "loop": _loop(loop) if "loop" in table else None,
        "skills": {name: _text(file) for name, file in skills.items()},
        "budgets": _budgets(table.get("budgets", {})),
        "files": [str(file.resolve()) for file in (path, loop, *skills.values()) if not file.is_relative_to(HERE)],
    }
    pack = Pack(**table | read_in)
    pack.refuse_secrets()
    return pack


def _check_table(table: dict[str, Any], kinds: dict[str, type], prefix: str) -> None:
    for key, value in table.items():
        if key not in kinds:
            near = get_close_matches(key, kinds, 1)
            way = f"did you mean `{near[0]}`?" if near else f"choose from {', '.join(kinds)}"
            raise cell.Invalid(f"there is no setting `{prefix}{key}`; {way}")
        kind = float if type(value) is int and kinds[key] is float else type(value)
        if kind is not kinds[key] or (kind is list and any(type(item) is not str for item in value)):
            raise cell.Invalid(f"`{prefix}{key}` must be {KINDS[kinds[key]]}")


def _budgets(table: dict[str, Any]) -> Budgets:
    _check_table(table, {field.name: int for field in fields(Budgets)}, "budgets.")
    for key, value in table.items():
        least = 0 if key in ("retries", "backoff_ms", "warm") else 1
        if not least <= value < 2**31:
            raise cell.Invalid(f"`budgets.{key}` must be from {least} to below 2^31")
    budgets = Budgets(**table)
    if budgets.answer >= budgets.prompt:
        raise cell.Invalid(
            f"`budgets.answer` ({budgets.answer:,}) is held back from `budgets.prompt`, so it must be smaller"
        )
    return budgets


def _loop(path: Path) -> str:
    source = _text(path)
    for act in cell.check(source, file=str(path), imports={}).acts:
        if act not in (*ACTS, "emit", "sleep"):
            raise cell.Invalid(f"the loop uses `{act}`, which no run serves; choose from {', '.join(ACTS)}")
    return source


def _text(path: Path) -> str:
    if not path.is_file():
        raise cell.NotFound(f"there is no file {path}")
    if (size := path.stat().st_size) > FILE_BYTES:
        raise cell.Limit(f"{path} is {size:,} bytes, which is larger than the limit of 1 MiB for a pack's file")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise cell.Invalid(f"{path} is not UTF-8; save it as UTF-8") from None
