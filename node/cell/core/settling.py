"""`settle`: the results of many attempts, of any cells, under one sync."""

from typing import Any

from cell.core.registry import Call
from cell.core.request import Reply
from cell_engine.commands import REFUSALS, TRANSITIONS
from cell_model import plain
from cell_model.errors import Invalid

VERDICTS = {"value": "outcome", "reason": "fail", "retry": "retry"}
ROW_FIELDS = ("cell", "operation", "attempt", *VERDICTS)


def _verdict(row: Any) -> tuple[str, dict[str, Any]]:
    """The command that a row of `settle` stands for."""
    if not isinstance(row, dict) or not all(isinstance(row.get(id), str) for id in ("cell", "operation", "attempt")):
        raise Invalid(
            'a row needs "cell", "operation" and "attempt", as `cell pending` gives them for a taken operation'
        )
    given = [field for field in VERDICTS if field in row]
    if len(given) != 1 or row.get("retry", True) is not True:
        raise Invalid('a row needs exactly one of "value" (the outcome), "reason" (a failure) and "retry": true')
    arguments = {field: row[field] for field in ("operation", "attempt", *given) if field != "retry"}
    return VERDICTS[given[0]], arguments


def settle(call: Call, values: list[Any]) -> Reply:
    """Rows stand alone: one that is refused is reported, and the rest go on."""
    refused = []
    for position, row in enumerate(map(plain, values)):
        try:
            command, arguments = _verdict(row)
            request = call.request._replace(command=command, cell=row["cell"], arguments=arguments)
            call.core.act(request, call.core.find(request), TRANSITIONS[command])
        except REFUSALS as error:
            refused.append({"row": position, "code": error.code, "error": str(error)})
    return {"refused": refused}
