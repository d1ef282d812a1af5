"""What each built-in is for. docs/reference/builtins.md is made from this, and the highlighters take their names here.

A test holds the names and the numbers of arguments to the compiler's. In a signature, `?` marks an optional argument.
"""

from typing import NamedTuple


class Entry(NamedTuple):
    signature: str
    meaning: str
    steps: str  # In these, n is the length of the collection, and t the code points read and made, divided by 16.
    example: str | None = None  # The reference shows this expression beside the value that it gives.

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0]


_WALK = "About 7n, and those of `f`"
_ZONED = "60, and 100 for a zone other than UTC"
_ZONED_TWICE = "60, and 200 for a zone other than UTC"

# fmt: off
SECTIONS: dict[str, list[Entry]] = {
    "Lists and maps": [
        Entry("len(x)", "Gives the length of a list, a map or text.", "1", "len([4, 5, 6])"),
        Entry("has(x, key)", "Says whether a map has a key, or a list has an index.", "2", 'has({a: 1}, "b")'),
        Entry("get(x, key, default?)", "Gives the value at a key or an index, or else the default, or else null.",
              "2", 'get({a: 1}, "b", 0)'),
        Entry("contains(x, part)", "Says whether text has a part, a list has an item, or a map has a key.",
              "2 + t, or 2 and an `==` for each item tried", "contains([4, 5], 5)"),
        Entry("keys(map)", "Gives the keys of a map, in order.", "3 + 2n + t", "keys({b: 2, a: 1})"),
        Entry("values(map)", "Gives the values of a map, in the order of their keys.",
              "3 + 2n + t", "values({b: 2, a: 1})"),
        Entry("items(map)", "Gives a `[key, value]` pair for each key, in order.", "3 + 4n + t", "items({a: 1})"),
        Entry("push(list, item)", "Gives the list with one more item at its end.", "16", "push([4], 5)"),
        Entry("remove(x, key)", "Gives a map without a key, which need not be in it, or a list without an index.",
              "16 for a map, and 64 for a list", "remove([4, 5, 6], 0)"),
        Entry("slice(x, from, to?)",
              "Gives part of a list or text. The bounds are clamped, and a negative one counts from the end.",
              "4 + min(n/8, 24) + t", "slice([4, 5, 6], -2)"),
        Entry("range(from?, to, stride?)",
              "Gives the integers from `from` up to `to`, without `to`. With one argument, it starts at 0.",
              "3 + n", "range(1, 7, 2)"),
        Entry("reverse(x)", "Gives a list or text backwards.", "2 + n, or 2 + t", 'reverse("abc")'),
    ],
    "Walking and ordering a list": [
        Entry("map(list, f)", "Gives `f(item)` for each item.", _WALK, "map([1, 2], fn(x) { x * 10 })"),
        Entry("filter(list, f)", "Gives the items for which `f(item)` is true.",
              _WALK, "filter([1, 2, 3], fn(x) { x > 1 })"),
        Entry("fold(list, start, f)", "Calls `f(total, item)` for each item, and gives the last total.",
              _WALK, "fold([2, 3], 1, fn(a, b) { a * b })"),
        Entry("any(list, f?)",
              "Says whether `f` is true of some item, and stops at the first. Without `f`, the items are the bools.",
              _WALK, "any([false, true])"),
        Entry("all(list, f?)", "Says whether `f` is true of every item, and stops at the first of which it is not.",
              _WALK, "all([1, 2], fn(x) { x > 1 })"),
        Entry("sort(list)",
              "Sorts a list of all numbers, all texts, or all lists of such, which are compared item by item. "
              "Equal items keep their order.",
              "4 + n(1 + bits(n)/2), and the reading of texts and lists", "sort([3, 1, 2])"),
        Entry("sort_by(list, f)", "Sorts a list by `f(item)`, in the order of `sort`.",
              "Those of `map` and `sort`", 'sort_by(["ccc", "a"], len)'),
        Entry("min(x, …)",
              "Gives the first smallest item of one list, or of several arguments, in the order of `sort`.",
              "3 + n, and the reading of texts and lists", "min(3, 1, 2)"),
        Entry("max(x, …)", "Gives the first largest item of one list, or of several arguments.",
              "Those of `min`", "max([3, 1, 2])"),
    ],
    "Numbers": [
        Entry("sum(list)", "Adds numbers, from the left.", "2 + n", "sum([1, 2.5])"),
        Entry("abs(x)", "Gives a number without its sign.", "1", "abs(-3)"),
        Entry("div(a, b)", "Divides, and rounds down. It gives a float if either number is one.", "1", "div(7, 2)"),
        Entry("round(x, digits?)",
              "Gives an integer, or with `digits` a number of the type of `x`. Halves go away from zero.",
              "4, or with digits 8 + digits/16", "round(2.5)"),
        Entry("bit_and(a, b)", "Gives the bits that both integers have, in two's complement.", "1", "bit_and(6, 3)"),
        Entry("bit_or(a, b)", "Gives the bits that either integer has.", "1", "bit_or(6, 3)"),
        Entry("bit_xor(a, b)", "Gives the bits that only one of the integers has.", "1", "bit_xor(6, 3)"),
        Entry("shl(a, bits)", "Shifts an integer to the left.", "1", "shl(1, 4)"),
        Entry("shr(a, bits)", "Shifts an integer to the right.", "1", "shr(16, 2)"),
    ],
    "Text": [
        Entry("split(text, separator)", "Cuts text at each separator. An empty one cuts it into code points.",
              "3 + n + t", 'split("a,b", ",")'),
        Entry("join(list, separator)", "Joins texts, with the separator between them.",
              "3 + n + t", 'join(["a", "b"], "-")'),
        Entry("lower(text)", "Gives text in lower case, by the Unicode tables of the running Python.",
              "2 + 2t", 'lower("Lamp")'),
        Entry("upper(text)", "Gives text in upper case, by the same tables.", "2 + 2t", 'upper("Lamp")'),
        Entry("trim(text)", "Drops white space from both ends, by the same tables.", "2 + t", 'trim(" a b ")'),
        Entry("starts_with(text, part)", "Says whether text begins with a part.",
              "2 + t of the part", 'starts_with("lamp", "la")'),
        Entry("ends_with(text, part)", "Says whether text ends with a part.",
              "2 + t of the part", 'ends_with("lamp", "la")'),
        Entry("replace(text, old, new)", "Replaces every occurrence.", "3 + t", 'replace("a-b-c", "-", "+")'),
    ],
    "Types and conversions": [
        Entry("type(x)", "Names the type: `null`, `bool`, `int`, `float`, `text`, `list`, `map` or `function`.",
              "1", "type(1.5)"),
        Entry("int(x)", "Gives the integer that decimal text with no spaces spells, or a number without its fraction.",
              "2 + t", 'int("42")'),
        Entry("float(x)", "Gives a float, from a number or from decimal text with no spaces.", "2 + t", 'float("1e3")'),
        Entry("text(x)", "Gives text unchanged, and anything else as JSON.",
              "2 for text and numbers, or else those of `to_json`", '"order-" + text(7)'),
        Entry("to_json(x)", "Gives compact JSON, with the keys in order.",
              "12 + weight + 1 for each entry + t", "to_json([1, null])"),
        Entry("from_json(text)", "Gives the value that strict JSON spells.",
              "20 + t + 2 for each `,` `:` `\\` + 10 for each `[` `{`", 'from_json("[1, 2]")'),
        Entry("hash(x)", "Gives the hash that identifies a value, which the specifications call its particle, in hex.",
              "20 + weight + 1 for each entry", "slice(hash(7), 0, 8)"),
    ],
    "The calendar and chance": [
        Entry("to_iso(time, zone?)",
              "Writes a time as ISO 8601. An offset of zero is `Z`, and milliseconds are shown if there are any.",
              _ZONED, 'to_iso(1801382400000, "Europe/Berlin")'),
        Entry("from_iso(text, zone?)",
              "Reads `YYYY-MM-DD`, which may go on with `T` or a space, `HH:MM`, seconds, a fraction, and `Z` or an "
              "offset. Text with an offset ignores `zone`, and text without one needs it.",
              _ZONED, 'from_iso("2027-01-31T08:00Z")'),
        Entry("to_local(time, zone?)",
              "Gives a map of `year`, `month`, `day`, `hour`, `minute`, `second`, `millisecond`, `weekday` and "
              "`offset`. Monday is 1, and the offset is in milliseconds.",
              _ZONED, "to_local(1801382400000).weekday"),
        Entry("from_local(fields, zone?)",
              "Gives the time of such a map. The fields from `hour` on default to 0, and `weekday` and `offset` are "
              "ignored. Another key, or a date that does not exist, faults.",
              _ZONED, "from_local({year: 1970, month: 1, day: 2})"),
        Entry("add_days(time, days, zone?)", "Gives the same local time, a whole number of days later or earlier.",
              _ZONED_TWICE, "to_iso(add_days(0, 31))"),
        Entry("add_months(time, months, zone?)",
              "Gives the same local time, a whole number of months later or earlier. "
              "A day that the month lacks becomes its last.",
              _ZONED_TWICE, "to_iso(add_months(1801382400000, 1))"),
        Entry("random()", "Gives a float from 0 to below 1. It is recorded, so a replay gets the same one.", "20"),
        Entry("uuid()", "Gives a version 4 UUID as text. It is recorded too.", "40"),
    ],
    "Answering and failing": [
        Entry("reply(x)", "Gives null. The last reply is the sender's answer, if the invocation completes.",
              "10 + weight"),
        Entry("publish(x)", "Gives null. The last value that a run publishes becomes the view's `progress` when that "
              "run stops.", "50 + weight"),
        Entry("fail(reason)", "Faults with `text(reason)`, unless a `try` catches it.", "2 + t"),
    ],
    "Acts": [
        Entry("host(x, options?)",
              "Asks an adapter for an effect, and gives its outcome. `host::NAME(x)` asks the adapter of that name, "
              "which cannot be `host`, `emit`, `sleep`, `send` or `call`. The one option is `{timeout: ms}`.",
              "50 + weight"),
        Entry("host.all(list, options?)",
              "Asks for an effect for each item at once, and gives `{ok: value}` or `{error: reason}` for each, in "
              "order. So does `host::NAME.all`. The one option is `{timeout: ms}`.", "4, and 50 + weight for each"),
        Entry("emit(x)", "Records a value, which the view shows in `emitted`, and gives null.", "50 + weight"),
        Entry("sleep(ms)", "Waits that long, and gives null.", "51"),
        Entry("sleep_until(time)", "Waits until a time in milliseconds, as `~now` is. Its grant is `sleep`.", "51"),
        Entry("send(cell, x, options?)",
              "Sends a cell an event, and gives null. The message leaves with the result or at a wait. "
              "The one option is `{after: ms}`.", "100 + weight"),
        Entry("call(cell, x, options?)",
              "Sends a cell an event, and gives its reply. The one option is `{timeout: ms}`.", "50 + weight"),
        Entry("child(name, x, options?)",
              "Starts the workflow `PROGRAM/KEY`, and gives its result. The one option is `{timeout: ms}`.",
              "50 + weight"),
        Entry("child.all(pairs, options?)",
              "Starts a workflow for each `[name, x]`, and gives `{ok: result}` or `{error: reason}` for each, in "
              "order. The one option is `{window: n}`, from 1: how many run at once. Its grant is `child`.",
              "4, and 50 + weight for each"),
        Entry("spawn(name, x)", "Starts a workflow when a `send` would leave, and gives null without waiting for it.",
              "100 + weight"),
    ],
}
# fmt: on

BUILTINS = {entry.name: entry for entries in SECTIONS.values() for entry in entries}
