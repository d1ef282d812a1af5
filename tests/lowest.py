"""Print pip constraints that hold each dependency at its lower bound in pyproject.toml, for `make lowest`."""

import re
import tomllib
from pathlib import Path


def lowest_versions():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = [needs for extra, needs in project["optional-dependencies"].items() if extra != "dev"]
    for requirements in (project["dependencies"], *extras):
        for requirement in requirements:
            if requirement.startswith(f"{project['name']}["):
                continue
            bound = re.match(r"(?P<name>[\w.-]+)(\[.*\])?>=(?P<version>[\w.]+)", requirement)
            if bound is None:
                raise ValueError(f"`{requirement}` has no lower bound; give it one with `>=` in pyproject.toml")
            yield f"{bound['name']}=={bound['version']}"


if __name__ == "__main__":
    print("\n".join(lowest_versions()))
