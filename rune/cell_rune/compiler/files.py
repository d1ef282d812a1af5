"""Finding and parsing the files of a program. Nothing here reads a disk: whoever compiles says what a path holds."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cell_model import limits
from cell_model.errors import Error, Limit, Syntax
from cell_rune.compiler.parser import parse
from cell_rune.compiler.syntax import CompileError, Node, show
from cell_rune.source import FILE_MARK, beside, excerpt, imported_files, locate, normalise

MOST_FILES = 100
LONGEST_PATH = 200
SIZE_LIMIT = f"the limit of {limits.SOURCE_BYTES // limits.MIB} MiB for a source"

# This gives the text at a path from the folder of the program's own file, or raises an error that says why it cannot.
ReadFile = Callable[[str], str]

_SURROGATE = re.compile("[\ud800-\udfff]")
_LINE_IN_PROSE = re.compile(r"(?:(?<=of line )|(?<=on line ))\d{1,9}")


@dataclass(eq=False)
class File:
    name: str
    text: str
    tree: Node  # Its `import` statements have been taken out.
    imports: dict[str, "File"] = field(default_factory=dict)  # These are by the names that this file gives them.


class Sources:
    """A program's own file, and all that it imports."""

    def __init__(self, source: str, file: str, read: ReadFile) -> None:
        self.stored, self._file, self._read = normalise(source), file, read
        self.imported: dict[str, File] = {}  # Each comes after those that it imports.
        self._opened = 0
        if (size := _size(self.stored)) > limits.SOURCE_BYTES:
            raise Limit(f"{file} is {size:,} bytes, which is larger than {SIZE_LIMIT}")
        if not self.stored.strip():
            raise Syntax(f"{file} is empty; the shortest program is `~mem`", file=file, line=1, column=1)
        with self.placing_errors():
            self.own = self._parse([posixpath.basename(file)], self.stored, 0)

    @contextmanager
    def placing_errors(self) -> Iterator[None]:
        """Give a compile error its file, its line there, and an excerpt."""
        try:
            yield
        except CompileError as refusal:
            files, column = imported_files(self.stored), refusal.column
            file, line = locate(files, self._file, refusal.line)
            problem = _LINE_IN_PROSE.sub(lambda found: str(locate(files, file, int(found[0]))[1]), refusal.problem)
            place, newline, shown = excerpt(self.stored, self._file, refusal.line, column).partition("\n")
            raise refusal.error(f"{place}: {problem}{newline}{shown}", file=file, line=line, column=column) from None

    def _parse(self, chain: list[str], text: str, lines_before: int) -> File:
        """`chain` has the names of the files through which this one is imported, and then its own."""
        padded = "\n" * lines_before + text
        if found := _SURROGATE.search(padded):
            at = found.start()
            place = Node("", padded.count("\n", 0, at) + 1, at - padded.rfind("\n", 0, at), ())
            raise CompileError(place, "this is not valid text; save the file as UTF-8")
        file = File(chain[-1], text, parse(padded))
        statements = file.tree.parts[0]
        for statement in [each for each in statements if each.kind == "import"]:
            path, alias = statement.parts
            if alias in file.imports:
                raise CompileError(statement, f"two files are imported as {show(alias)}")
            file.imports[alias] = self._import(statement, [*chain, beside(file.name, _checked(statement, path))])
        statements[:] = [each for each in statements if each.kind != "import"]
        return file

    def _import(self, at: Node, chain: list[str]) -> File:
        name = chain[-1]
        if name in self.imported:
            return self.imported[name]
        if name in chain[:-1]:
            cycle = " imports ".join(chain[chain.index(name) :])
            raise CompileError(at, f"these imports form a cycle: {cycle}; move what they share into a file of its own")
        self._opened += 1
        if self._opened > MOST_FILES:
            raise CompileError(at, f"a program can import at most {MOST_FILES} files", Limit)
        try:
            text = normalise(self._read(name))
        except Error as error:
            raise CompileError(at, f"cannot import {show(at.parts[0])}: {error}") from None
        heading = f"{self.stored}{FILE_MARK}{name}\n"
        if (size := _size(heading + text)) > limits.SOURCE_BYTES:
            raise CompileError(at, f"with this file, the program is {size:,} bytes, which is over {SIZE_LIMIT}", Limit)
        self.stored = heading + text
        file = self._parse(chain, text, heading.count("\n"))
        self.imported[name] = file
        return file


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _checked(at: Node, path: str) -> str:
    if path.startswith(("/", "~")) or ":" in path or "\\" in path:
        raise CompileError(at, 'an import is a path from this file\'s folder, with `/` in it, as in "lib/money.rune"')
    if not path.endswith(".rune") or not path.isprintable() or len(path) > LONGEST_PATH:
        raise CompileError(at, f"an import is a path of up to {LONGEST_PATH} printable characters that ends in `.rune`")
    return path
