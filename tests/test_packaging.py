"""What the wheel holds."""

import subprocess
import sys
import zipfile

from support import ROOT

PACKAGES = {
    "model": "cell_model",
    "rune": "cell_rune",
    "engine": "cell_engine",
    "node": "cell",
    "agent": "cell_agent",
    "cli": "cell_cli",
}


def test_the_wheel_has_every_file_of_each_package(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    packed = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    for folder, package in PACKAGES.items():
        files = [path for path in (ROOT / folder / package).rglob("*") if path.is_file() and path.suffix != ".pyc"]
        assert {path.relative_to(ROOT / folder).as_posix() for path in files} | {f"{package}/py.typed"} <= packed


def test_a_missing_extra_names_its_install_command(sh):
    hiding = "import sys; sys.modules.update(dict.fromkeys(sys.argv.pop().split())); del sys.argv[1]\n"
    hiding += "import cell_cli.__main__"
    needs = {
        "server": ["serve"],
        "agent": ["memory search x", "agent init", "agent states", "agent tool list", "pack validate", "doctor", "mcp"],
        "postgres": ["list --store postgresql:///x"],
    }
    for extra, commands in needs.items():
        for command in commands:
            child = sh.python(hiding, *command.split(), "starlette uvicorn tantivy psycopg", fresh=True)
            assert f"pip install '.[{extra}]'" in child.communicate(timeout=60)[1], command
    assert not [*sh.directory.iterdir()]
