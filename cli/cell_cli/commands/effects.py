"""Carrying out effects, by a worker or by hand."""

import click

from cell_cli.common import SETTINGS, act, cell_argument, command, fields, open_node, show
from cell_cli.inputs import checked_lines, read_value
from cell_model.errors import BY_CODE

operation_argument = click.argument("operation")
attempt_argument = click.argument("attempt")


@command("work", "cell work adapters.py", "cell work --exec 'charge=./charge.sh' --until-idle")
@click.argument("file", metavar="[ADAPTERS.py]", required=False)
@click.option("--exec", "commands", multiple=True, metavar="ACT=COMMAND", help="Let a program be an act's adapter.")
@click.option("--idempotent", multiple=True, metavar="ACT", help="This --exec program is safe to run again.")
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="For adapters that set none."
)
@click.option("--concurrency", type=click.IntRange(1, 10_000), default=16, show_default=True, help="Effects at once.")
@click.option("--until-idle", is_flag=True, help="Stop when there is nothing to do now.")
def work(
    file: str | None,
    commands: tuple[str, ...],
    idempotent: tuple[str, ...],
    timeout: float | None,
    concurrency: int,
    until_idle: bool,
) -> None:
    """Run adapters, fire timers and deliver messages, until stopped.

    An --exec program gets the argument as JSON on standard input, and $CELL_OPERATION, $CELL_ATTEMPT, $CELL_ID and
    $CELL_ACT. It exits with 0 and prints the outcome as JSON, or exits with 10 for a definite failure and gives the
    reason on standard error. Anything else leaves the outcome unknown.
    """
    from cell_cli import working

    adapters = working.gather_adapters(file, commands, idempotent, timeout)
    show(working.work(SETTINGS.store, SETTINGS.tenant, adapters, concurrency, until_idle))


@command("pending", "cell pending --status unknown-outcome")
@click.option("--act", "name", metavar="ACT", help="Only this act.")
@click.option("--status", help="Only this status.")
def pending(name: str | None, status: str | None) -> None:
    """List the open operations of all cells."""
    with open_node(long=True) as node:
        rows = node.pending(act=name, status=status)
    show({"operations": [fields(row) for row in rows]}, "operations")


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


@command("deny", "cell deny order 3f9a1c --reason 'over budget'")
@cell_argument
@operation_argument
@click.option("--reason", help="The program catches it, after `refused: `.")
def deny(reference: str, operation: str, reason: str | None) -> None:
    """Refuse an operation that waits for approval."""
    act(reference, lambda handle: handle.deny(operation, reason))
