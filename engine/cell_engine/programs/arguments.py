"""Refusing a start whose value cannot be the argument of its Python workflow, where the code is not at hand.

Such a start would spend its key on a workflow that can only be stuck. The schema is looser than the annotation in
places, as for a time's text or a model's own validators, so the worker still has the last word.
"""

import json
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from cell_engine.programs.versions import Version
from cell_model import Noun, plain
from cell_model.errors import Invalid

if TYPE_CHECKING:
    from jsonschema import Draft202012Validator

SHOWN_CHARACTERS = 300


def require_fitting(version: Version, value: Noun) -> None:
    if version.argument and (error := next(_validator(version.argument).iter_errors(plain(value)), None)):
        from jsonschema.exceptions import best_match

        cause = best_match([error])
        raise Invalid(
            f"the value does not fit the argument of the workflow `{version.program}`, so it was refused. "
            f"At {cause.json_path}: {cause.message[-SHOWN_CHARACTERS:]}"
        )


@lru_cache(maxsize=256)
def _validator(schema: str) -> "Draft202012Validator":
    # These are slow to import, and a process that starts workflows by their functions never needs them.
    from datetime import date
    from decimal import Decimal
    from uuid import UUID

    import msgspec
    from jsonschema import Draft202012Validator, FormatChecker
    from referencing import Registry

    def converts(kind: type, value: object) -> bool:
        return not isinstance(value, str) or msgspec.convert(value, kind) is not None

    formats = FormatChecker(())
    for name, kind in {"date": date, "decimal": Decimal, "uuid": UUID}.items():
        formats.checks(name, raises=msgspec.ValidationError)(partial(converts, kind))
    # With an empty registry, a reference to another document is never fetched.
    return Draft202012Validator(json.loads(schema), format_checker=formats, registry=Registry())
