"""Small stores of the original cell: a graph of records, and a redb file around it. Unread fields are left as 0."""

import struct
from hashlib import sha256
from itertools import accumulate

from xxhash import xxh3_128_intdigest

from cell.legacy.graph import CONTRACT

PAGE = 4096
ACTS = ("emit", "query", "link", "seal", "subscribe", "host")


def checksum(data):
    return xxh3_128_intdigest(data).to_bytes(16, "little")


def leaf(rows):
    parts = [key for key, _ in rows] + [value for _, value in rows]
    ends = list(accumulate(map(len, parts), initial=4 + 4 * len(parts)))[1:]
    return struct.pack(f"<BxH{len(ends)}I", 1, len(rows), *ends) + b"".join(parts)


def branch(children, keys):
    """Each child is a page's number and checksum."""
    ends = list(accumulate(map(len, keys), initial=8 + 24 * len(children) + 4 * len(keys)))[1:]
    numbers, sums = zip(*children, strict=True)
    layout = f"<BxH4x{16 * len(sums)}s{len(numbers)}Q{len(ends)}I"
    return struct.pack(layout, 2, len(keys), b"".join(sums), *numbers, *ends) + b"".join(keys)


class Redb:
    def __init__(self):
        self.pages = b""

    def page(self, data):
        order = ((len(data) - 1) // PAGE).bit_length()
        length = PAGE << order
        self.pages += bytes(-len(self.pages) % length) + data.ljust(length, b"\0")
        return order << 59 | len(self.pages) // length - 1, checksum(data)

    def tree(self, table):
        rows = sorted(table.items())
        groups = [rows[at : at + 200] for at in range(0, len(rows), 200)]
        leaves = [self.page(leaf(group)) for group in groups]
        root = self.page(branch(leaves, [group[-1][0] for group in groups[:-1]])) if leaves[1:] else leaves[0]
        return struct.pack("<Q16sQ", *root, len(rows))

    def directory(self, tables):
        entry = struct.Struct("<BQ?32s10x")
        return self.tree(
            {
                name: entry.pack(3, len(rows), bool(rows), self.tree(rows) if rows else b"")
                for name, rows in tables.items()
            }
        )

    def slot(self, root, transaction=1, version=2):
        data = struct.pack("<BB6x32s64xQ", version, 1, root, transaction)
        return data + checksum(data)

    def file(self, first, second=bytes(128), flags=4):
        header = b"redb\x1a\n\xa9\r\n" + struct.pack("<B2x5I", flags, PAGE, 0, 1 << 20, 0, len(self.pages) // PAGE)
        return (header.ljust(64, b"\0") + first + second).ljust(PAGE, b"\0") + self.pages


def redb_of(tables):
    redb = Redb()
    return redb.file(redb.slot(redb.directory(tables)))


def encode(noun):
    return b"\0" + noun.to_bytes(8, "little") if isinstance(noun, int) else b"\1" + encode(noun[0]) + encode(noun[1])


class OldStore:
    def __init__(self, contract=CONTRACT):
        self.content, self.heads, self.history = {}, {}, {}
        self.contract, self.manifests, self.serial = contract, {}, 0
        self.zero = self.atom(0)

    def tables(self):
        return {f"application_{name}".encode(): dict(getattr(self, name)) for name in ("content", "heads", "history")}

    def save(self, path):
        path.write_bytes(redb_of(self.tables()))
        return path

    def unique(self):
        self.serial += 1
        return sha256(str(self.serial).encode()).digest()

    def node(self, data):
        self.content[particle := sha256(data).digest()] = data
        return particle

    def atom(self, number):
        return self.node(b"\0" + number.to_bytes(8, "little"))

    def pair(self, left, right):
        return self.node(b"\0" + left + right)

    def chain(self, items):
        return self.pair(items[0], self.chain(items[1:])) if items else self.zero

    def uint(self, number):
        return self.pair(self.atom(number >> 32), self.atom(number & 0xFFFFFFFF))

    def ref(self, particle):
        a, b, c, d = map(self.atom, struct.unpack("<4Q", particle))
        return self.pair(self.pair(a, b), self.pair(c, d))

    def optional(self, value):
        return self.pair(self.atom(1), value) if value else self.pair(self.zero, self.zero)

    def list(self, items):
        return self.pair(self.uint(len(items)), self.chain(items))

    def text(self, text):
        return self.list([self.atom(byte) for byte in text.encode()])

    def nonce(self, data):
        return self.chain([self.atom(word) for word in struct.unpack("<8I", data)])

    def record(self, name, count, fields):
        if name not in self.manifests:
            described = self.chain([self.text(f"cell/{name}/1"), self.ref(self.contract)])
            self.manifests[name] = self.ref(self.pair(self.atom(0x53434831), described))
        return self.pair(self.manifests[name], self.chain([fields.get(at, self.zero) for at in range(count)]))

    def link(self, name, count, fields):
        return self.ref(self.record(name, count, fields))

    def artifact(self, value):
        data = value.encode() if isinstance(value, str) else encode(value)
        return self.link("artifact", 4, {0: self.ref(self.node(b"\1" + data))})

    def tag(self, act):
        return self.uint(0xAC75000000000001 + ACTS.index(act))


class OldCell:
    """Each method appends commits, and gives the cell. Ids are kept as hex text."""

    def __init__(self, store, source, state=0, acts=(), steps=1_000_000, active=True):
        s = self.store = store
        self.state, self.outbox, self.index = state, {}, 0
        policy = s.link("local-policy", 3, {1: s.uint(steps), 2: s.list([s.tag(act) for act in acts])})
        definition = s.link("definition", 11, {2: s.artifact(source)})
        self.key = s.record("birth", 7, {1: s.nonce(s.unique()), 2: policy, 3: definition, 5: self.snapshot()})
        self.id = self.key.hex()
        self.advance(self.key)
        if active:
            self.commit("active")

    def snapshot(self):
        s = self.store
        rows = [s.pair(s.zero, s.link("outbox-entry", 5, self.outbox))] if self.outbox else []
        return s.link("snapshot", 11, {1: s.artifact(self.state), 8: s.ref(s.list(rows))})

    def advance(self, commit):
        self.head = self.store.history[self.key + self.index.to_bytes(8)] = commit
        self.store.heads[self.key] = self.index.to_bytes(8, "little") + commit
        self.index += 1

    def commit(self, entry, payload=None, context=None):
        s = self.store
        nonce, context = s.unique(), s.optional(context and s.ref(bytes.fromhex(context)))
        event = s.record("event", 10, {1: s.nonce(nonce), 3: s.text(entry), 4: payload or s.zero, 5: context})
        if entry == "main":
            self.event, self.nonce = event.hex(), nonce.hex()
        fields = {2: s.ref(self.head), 4: self.snapshot(), 5: s.list([s.ref(event)]), 6: s.list([])}
        self.advance(s.record("commit", 10, fields))
        return self

    def submit(self, value, context=None):
        return self.commit("main", self.store.artifact(value), context)

    def act(self, act, argument):
        s = self.store
        self.operation = s.unique().hex()
        fields = {
            0: s.ref(bytes.fromhex(self.operation)),
            3: s.link("act", 1, {0: s.tag(act)}),
            4: s.artifact(argument),
        }
        self.outbox = {0: s.link("operation", 11, fields)}
        return self.commit("$act")

    def take(self):
        s = self.store
        self.attempt = s.unique().hex()
        self.outbox[2] = s.list([s.link("attempt", 7, {0: s.ref(bytes.fromhex(self.attempt))})])
        return self.commit("$attempt")

    def settle(self, result):
        """Text is the reason for a failure."""
        s = self.store
        fields = {3: s.optional(None), 4 if isinstance(result, str) else 3: s.optional(s.artifact(result))}
        self.outbox[3] = s.optional(s.link("outcome", 6, fields))
        return self.commit("$outcome")

    def complete(self, state):
        self.state, self.outbox = state, {}
        return self.commit("$complete", self.store.artifact(state))

    def fault(self, reason):
        self.outbox = {}
        return self.commit("$fault", self.store.artifact(reason))
