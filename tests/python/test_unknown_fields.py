"""A worker whose classes lack a stored field never loses it silently."""

from dataclasses import dataclass, field, replace

import pydantic
import pytest

import cell
from cell.stores.memory import MemoryStore


@dataclass
class Line:
    item: str


class LineModel(pydantic.BaseModel):
    item: str = pydantic.Field(alias="item")


@dataclass
class NotedLine:
    item: str
    note: str = ""


@dataclass(frozen=True)
class Tag:
    item: str


A, B = {"item": "a", "note": "1"}, {"item": "b", "note": "2"}
STORED = {"lines": [A, B], "saved": {"7": A}, "coupon": "x"}


def store_with(state):
    """A newer release has left this state in `Cart/1`."""
    newer, store = cell.App(), MemoryStore()

    @newer.actor
    class Cart(pydantic.BaseModel, extra="allow"):
        def fill(self) -> None:
            self.model_extra.update(state)

    cell.testing.Node(app=newer, store=store).actor(Cart, "1").fill()
    return store


def carts(line, base, change, **options):
    app = cell.App()

    class Cart(base):
        lines: list[line] = field(default_factory=list)
        saved: dict[int, line] = field(default_factory=dict)

        def edit(self) -> None:
            change(self, line)

    return app, app.actor(**options)(dataclass(Cart) if base is object else Cart)


def edit(store, app, kind):
    node = cell.testing.Node(app=app, store=store)
    node.actor(kind, "1").edit()
    return node.cell("Cart/1").inspect().state


KINDS = pytest.mark.parametrize(
    ("line", "base"), [(Line, object), (LineModel, object), (Line, pydantic.BaseModel), (LineModel, pydantic.BaseModel)]
)
CHANGES = {
    "nothing": (lambda cart, line: None, {}),
    "edit": (lambda cart, line: setattr(cart.lines[1], "item", "c"), {"lines": [A, {"item": "c", "note": "2"}]}),
    "reorder": (lambda cart, line: cart.lines.reverse(), {"lines": [B, A]}),
    "insert": (lambda cart, line: cart.lines.insert(0, line(item="b")), {"lines": [{"item": "b"}, A, B]}),
    "delete": (lambda cart, line: cart.lines.pop(0), {"lines": [B]}),
    "move": (lambda cart, line: cart.saved.update({8: cart.lines.pop()}), {"lines": [A], "saved": {"7": A, "8": B}}),
}


@KINDS
@pytest.mark.parametrize("name", CHANGES)
def test_a_field_stays_with_its_object(line, base, name):
    change, changed = CHANGES[name]
    assert edit(store_with(STORED), *carts(line, base, change)) == STORED | changed


def test_a_copy_is_a_listed_bug_that_the_newer_code_can_redrive():
    def rename(cart, line):
        cart.saved[7] = replace(cart.saved[7], item="c")

    store = store_with(STORED)
    with pytest.raises(cell.Faulted, match=r'`saved\.7\.note`.*removed=\["saved\.\*\.note"\]'):
        edit(store, *carts(Line, object, rename))

    node = cell.testing.Node(app=carts(NotedLine, object, rename)[0], store=store)
    assert ([fault.kind for fault in node.faults()], node.cell("Cart/1").inspect().state) == (["bug"], STORED)
    node.cell("Cart/1").redrive()
    assert node.cell("Cart/1").inspect().state == STORED | {"saved": {"7": {"item": "c", "note": "1"}}}


@KINDS
def test_a_field_is_removed_only_where_its_path_is_listed(line, base):
    app, kind = carts(line, base, lambda cart, line: None, removed=["coupon", "lines.*.note"])
    assert edit(store_with(STORED), app, kind) == {"lines": [{"item": "a"}, {"item": "b"}], "saved": {"7": A}}


def test_one_path_is_not_taken_for_a_list_of_letters():
    with pytest.raises(cell.Invalid, match="a list of the paths"):
        carts(Line, object, None, removed="coupon")


def test_a_field_inside_a_set_can_be_read_past_and_is_never_dropped():
    app, store = cell.App(), store_with({"tags": [A]})

    @app.actor
    @dataclass
    class Cart:
        tags: frozenset[Tag] = frozenset()
        edits: int = 0

        def count(self) -> int:
            return len(self.tags)

        def edit(self) -> None:
            self.edits += 1

    node = cell.testing.Node(app=app, store=store)
    assert node.actor(Cart, "1").count() == 1
    with pytest.raises(cell.Faulted, match=r"tags\.0\.note"):
        node.actor(Cart, "1").edit()
    assert node.cell("Cart/1").inspect().state == {"tags": [A]}


def test_a_field_that_a_validator_renames_never_brings_back_its_old_value():
    def release(**options):
        app = cell.App()

        @app.actor(**options)
        class Cart(pydantic.BaseModel):
            total: int = 0

            @pydantic.model_validator(mode="before")
            @classmethod
            def _rename(cls, data):
                return {"total": data["sum"]} if "sum" in data else data

            def edit(self) -> None:
                self.total += 1

        return app, Cart

    store = store_with({"sum": 5})
    with pytest.raises(cell.Faulted, match=r'removed=\["sum"\]'):
        edit(store, *release())
    assert edit(store, *release(removed=["sum"])) == {"total": 6}
