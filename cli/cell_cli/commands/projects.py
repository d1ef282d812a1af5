"""Starting a project from a template."""

import os
import shlex
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import click

from cell import Conflict, Invalid
from cell_cli.common import command, show


class Template(NamedTuple):
    folder: str  # This is under cell_cli/templates.
    files: tuple[str, ...]
    deploy: str  # These are the arguments of `cell deploy`.
    served: str  # This is the file that `cell work` is given.

    def walkthrough(self) -> list[str]:
        """The commands that test the project, and then take one order from its start to its end."""
        work = f"cell work {self.served} --until-idle"
        return [
            "python -m pytest",
            f"cell deploy {self.deploy}",
            """cell start order/1042 '{"item": "lamp", "cents": 950}'""",
            work,
            """cell submit order/1042 '{"op": "packed", "parcel": "box-7"}'""",
            work,
            "cell inspect order/1042",
        ]


PYTHON = Template("python", ("orders.py", "test_orders.py"), "orders.py", "orders.py")
RUNE = Template(
    "rune", ("order.rune", "adapters.py", "test_order.py"), "order.rune --allow charge --allow refund", "adapters.py"
)


@command("init", "cell init shop", "cell init shop --rune")
@click.argument("directory", default=".", type=click.Path(path_type=Path))
@click.option("--rune", is_flag=True, help="Write the workflow in rune, with its adapters in Python.")
def init(directory: Path, rune: bool) -> None:
    """Write a small project: a workflow, its steps and its tests.

    DIRECTORY is made if need be, and defaults to the current one. No file is ever overwritten.
    """
    template = RUNE if rune else PYTHON
    if directory.exists() and not directory.is_dir():
        raise Invalid(f"{directory} is a file; name a directory for the project, as in `cell init shop`")
    if taken := [name for name in template.files if os.path.lexists(directory / name)]:
        raise Conflict(
            f"{directory.absolute()} already has {' and '.join(taken)}, so nothing was written; "
            "name another directory, as in `cell init DIRECTORY`"
        )
    directory.mkdir(parents=True, exist_ok=True)
    for name in template.files:
        with (directory / name).open("xb") as file:
            file.write(files("cell_cli").joinpath("templates", template.folder, name).read_bytes())
    place = f"./{directory}" if str(directory).startswith("-") else str(directory)
    enter = [] if directory.samefile(".") else [f"cd {shlex.quote(place)}"]
    written = [str(directory / name) for name in template.files]
    show({"files": written, "commands": enter + template.walkthrough()}, "project")
