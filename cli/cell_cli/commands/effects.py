"""Carrying out effects by hand, and settling them."""

from typing import Any

import click

from cell_cli.common import act, cell_argument, command, fields, open_node, show
from cell_cli.inputs import checked_lines, read_value
from cell_cli.many import page_options, program_and_where, show_list
from cell_model.errors import BY_CODE

operation_argument = click.argument("operation")
attempt_argument = click.argument("attempt")


@command("pending", "cell pending --status unknown-outcome")
@click.option("--act", metavar="ACT", help="Only this act.")
@click.option("--status", help="Only this status.")
@program_and_where
@page_options
def pending(all_tenants: bool, **asked: Any) -> None:
    """List the open operations of all cells, oldest first."""
    show_list("operations", lambda node: node.pending(**asked), all_tenants, asked)


@command("take", "cell take wallet 3f9a1c")
@cell_argument
@operation_argument
@click.option("--taker", default="operator", show_default=True, help="Who takes it, for the record.")
def take(reference: str, operation: str, taker: str) -> None:
    """Record an attempt, before you carry out an effect by hand."""
    act(reference, lambda handle: handle.take(operation, taker=taker))


@command("outcome", """cell outcome wallet 3f9a1c 77b20e '{"receipt": 41}'""")
@cell_argument
@operation_argument
@attempt_argument
@click.argument("value")
def outcome(reference: str, operation: str, attempt: str, value: str) -> None:
    """Record that an effect happened, and run on. VALUE is JSON, @file, or - for standard input."""
    result = read_value(value)
    act(reference, lambda handle: handle.outcome(operation, attempt, result))


@command("fail", "cell fail wallet 3f9a1c 77b20e 'card declined'")
@cell_argument
@operation_argument
@attempt_argument
@click.argument("reason")
def fail(reference: str, operation: str, attempt: str, reason: str) -> None:
    """Record that an effect definitely did not happen. `run`, or a worker, goes on."""
    act(reference, lambda handle: handle.fail(operation, attempt, reason))


@command("retry", "cell retry wallet 3f9a1c 77b20e")
@cell_argument
@operation_argument
@attempt_argument
def retry(reference: str, operation: str, attempt: str) -> None:
    """Offer an operation again, though it may have happened."""
    act(reference, lambda handle: handle.retry(operation, attempt))


@command(
    "settle",
    "cell pending --status unknown-outcome | jq -c '.operations[] + {retry: true}' | cell settle --lines -",
)
@click.option("--lines", required=True, metavar="FILE", help="One row for each line of JSON; - is standard input.")
def settle(lines: str) -> None:
    """Settle many attempts at once.

    Each line is a row from `pending` with one field added: "value" for an outcome, "reason" for a definite
    failure, or "retry": true. A row that is refused does not stop the others.
    """
    with checked_lines(lines) as (rows, count), open_node(long=True) as node:
        answer = fields(node.settle(rows))
    show(answer)
    if refused := answer["refused"]:
        first = refused[0]
        raise BY_CODE[first["code"]](
            f"{len(refused):,} of {count:,} rows were refused. Row {first['row']}: {first['error']}"
        )


@command("approve", "cell approve order 3f9a1c")
@cell_argument
@operation_argument
@click.option("--by", default="operator", show_default=True, help="Who approves it, for the record.")
def approve(reference: str, operation: str, by: str) -> None:
    """Let an operation that waits for approval go ahead."""
    act(reference, lambda handle: handle.approve(operation, by=by))


@command("deny", "cell deny order 3f9a1c 'over budget'")
@cell_argument
@operation_argument
@click.argument("reason", required=False)
def deny(reference: str, operation: str, reason: str | None) -> None:
    """Refuse an operation that waits for approval. The program can catch the REASON, after `refused: `."""
    act(reference, lambda handle: handle.deny(operation, reason))
