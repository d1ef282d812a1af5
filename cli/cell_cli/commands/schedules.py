"""What happens by the clock: timers and schedules."""

from collections.abc import Callable

import click

from cell import Node
from cell_cli.common import all_tenants_option, command, fields, gather, group, open_node, show
from cell_cli.inputs import read_value
from cell_engine.commands.schedules import ScheduleView


@command("timers", "cell timers --overdue")
@click.option("--overdue", is_flag=True, help="Only those whose time has come. They fire when a worker runs.")
@all_tenants_option
def timers(overdue: bool, all_tenants: bool) -> None:
    """List sleeps, deadlines and delayed messages, soonest first."""
    show({"timers": gather(lambda node: node.timers(overdue=overdue), all_tenants)}, "timers")


@group("schedule", "cell schedule add nightly '30 2 * * *' report --zone Europe/Berlin")
def schedule() -> None:
    """Send an event or start a workflow by the calendar."""


def _change(do: Callable[[Node], ScheduleView]) -> None:
    with open_node() as node:
        answer = fields(do(node))
    show(answer, "schedule")


@command("add", "cell schedule add nightly '30 2 * * *' report --zone Europe/Berlin", under=schedule)
@click.argument("name")
@click.argument("cron")
@click.argument("target")
@click.argument("value", required=False)
@click.option("--zone", default="UTC", show_default=True, help="The IANA time zone in which CRON is read.")
def add(name: str, cron: str, target: str, value: str | None, zone: str) -> None:
    """Add a schedule, or replace its terms.

    TARGET is a cell, which is given VALUE as an event, or a workflow program, which is started with the key NAME@TIME.
    Schedules fire while `cell work` or `cell serve` runs.
    """
    given = None if value is None else read_value(value)
    _change(lambda node: node.schedule(name, cron, target, given, zone))


@command("list", "cell schedule list", under=schedule)
@all_tenants_option
def list_(all_tenants: bool) -> None:
    """List the schedules."""
    show({"schedules": gather(lambda node: node.schedules(), all_tenants)}, "schedules")


@command("pause", "cell schedule pause nightly", under=schedule)
@click.argument("name")
def pause(name: str) -> None:
    """Skip a schedule's occurrences until it is resumed."""
    _change(lambda node: node.pause_schedule(name))


@command("resume", "cell schedule resume nightly", under=schedule)
@click.argument("name")
def resume(name: str) -> None:
    """Let a paused schedule fire again."""
    _change(lambda node: node.resume_schedule(name))


@command("remove", "cell schedule remove nightly", under=schedule)
@click.argument("name")
def remove(name: str) -> None:
    """End a schedule. What it has started goes on."""
    _change(lambda node: node.remove_schedule(name))
