"""Reading the files that a program imports. Only a client does this, so a server never reads its own disk for one."""

import os
from collections.abc import Mapping

from cell.files import decode, open_input, size_of
from cell_model import limits
from cell_model.errors import Invalid, Limit

SOURCE_FILE_BYTES = 2 * limits.SOURCE_BYTES + 3  # This leaves room for a byte order mark and CRLFs.

Imports = Mapping[str, str] | None


def imports_for(source: str, file: str, given: Imports) -> dict[str, str]:
    """The imports that a caller gave, or else those that are beside `file`, if that is a file on this disk."""
    if given is not None and not isinstance(given, Mapping):
        raise Invalid('`imports` maps each path to its text, as in {"money.rune": "…"}')
    if given is None and isinstance(source, str) and isinstance(file, str) and os.path.isfile(file):
        return read_imports(source, file)
    return dict(given or {})


def read_imports(source: str, file: str) -> dict[str, str]:
    """The text of each file that `source` imports, directly or not, by its path from the folder of `file`.

    They must all be in the project, which is the working directory, or the file's folder if that is elsewhere.
    """
    if "import" not in source:
        return {}
    from pathlib import Path  # This and lark are slow to import.

    from cell_rune.compiler.files import Sources

    folder = Path(file).parent.resolve()
    project = Path.cwd() if folder.is_relative_to(Path.cwd()) else folder

    def read(name: str) -> str:
        path = os.path.join(os.path.dirname(file), name)
        if not Path(os.path.realpath(path)).is_relative_to(project):
            raise Invalid(f"it is outside the project, {project}; move it in, or work from a folder that holds both")
        with open_input(path) as opened:
            data = opened.read(SOURCE_FILE_BYTES + 1)
            if len(data) > SOURCE_FILE_BYTES:
                size = size_of(opened, SOURCE_FILE_BYTES)
                raise Limit(f"it is {size}, which is larger than the limit of 1 MiB for a source")
        return decode(data, "it")

    return {name: imported.text for name, imported in Sources(source, file, read).imported.items()}
