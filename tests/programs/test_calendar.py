"""The calendar, `random` and `uuid`: their values, and that a replay gives the same ones."""

import uuid
import zoneinfo
from importlib.resources import files

import pytest

import cell
import cell.testing

BERLIN = '"Europe/Berlin"'


def in_berlin(function, start, count):
    return f'to_iso({function}(from_iso("{start}", {BERLIN}), {count}, {BERLIN}), {BERLIN})'


@pytest.fixture
def move_berlin(tmp_path):
    """This gives Berlin the rules of another zone, as an update of the machine's database could."""

    def move(rules):
        (tmp_path / "zones" / "Europe").mkdir(parents=True, exist_ok=True)
        (tmp_path / "zones" / "Europe" / "Berlin").write_bytes(files("tzdata.zoneinfo").joinpath(rules).read_bytes())
        zoneinfo.reset_tzpath([tmp_path / "zones"])
        zoneinfo.ZoneInfo.clear_cache()

    yield move
    zoneinfo.reset_tzpath()
    zoneinfo.ZoneInfo.clear_cache()


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("to_iso(0)", "1970-01-01T00:00:00Z"),
        ("to_iso(-0.5)", "1969-12-31T23:59:59.999Z"),
        ('to_iso(0, "Asia/Kolkata")', "1970-01-01T05:30:00+05:30"),
        ('from_iso(to_iso(0, "Africa/Monrovia"))', 0),
        ('from_iso("1970-01-01 01:00:00.123456+0100", "Asia/Tokyo")', 123),
        ('from_iso("1970-01-02", "UTC")', 86_400_000),
        (in_berlin("add_months", "2024-01-31T09:00", 1), "2024-02-29T09:00:00+01:00"),
        (in_berlin("add_months", "2024-01-31T09:00", 2), "2024-03-31T09:00:00+02:00"),
        (in_berlin("add_months", "2024-02-29T09:00", -12), "2023-02-28T09:00:00+01:00"),
        (in_berlin("add_days", "2024-03-30T02:30", 1), "2024-03-31T03:30:00+02:00"),
        (in_berlin("add_days", "2024-10-26T02:30", 1), "2024-10-27T02:30:00+02:00"),
        (in_berlin("add_days", "2024-10-27T02:30+01:00", 0), "2024-10-27T02:30:00+01:00"),
        (f"to_iso(from_local({{..to_local(0, {BERLIN}), day: 31, hour: 9}}, {BERLIN}))", "1970-01-31T08:00:00Z"),
        (f"let {{weekday, offset, hour}} = to_local(0, {BERLIN}); [weekday, offset, hour]", [4, 3_600_000, 1]),
        ("let uuid = 1; fn random() { 2 } let {to_iso} = {to_iso: 3}; [uuid, random(), to_iso]", [1, 2, 3]),
        ('initial from_iso("1970-01-01T00:00:01Z"); ~mem', 1000),
    ],
)
def test_values(source, value):
    assert cell.evaluate(source).state == value


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ('to_iso(0, "Europe/Berln")', "no time zone"),
        ('to_iso(0, "Europe")', "no time zone"),
        ('to_iso("2024-01-01")', "a time in milliseconds"),
        ("to_iso(1e300)", "years from"),
        ("add_days(0, shl(1, 200))", "years from"),
        ("add_months(0, -100000)", "years from"),
        ("add_days(0, 1.5)", "a whole number"),
        ('from_iso("2024-01-31T09:00")', "needs a zone"),
        ('from_iso("01/02/2024", "UTC")', "written like"),
        ('from_iso("2023-02-29", "UTC")', "a real date"),
        ("from_local({year: 2023, month: 2, day: 29})", "there is no 2023-02-29"),
        ("from_local({year: 2023, month: 2, day: 1, hours: 9})", "may have only"),
        ("initial uuid(); ~mem", "`initial` is worked out"),
        (f"initial to_iso(0, {BERLIN}); ~mem", "must be recorded"),
        ("receive { x if random() < 0.5 => x }", "guard"),
    ],
)
def test_mistakes(source, advice):
    with pytest.raises(cell.Error, match=advice):
        cell.evaluate(source)


def test_draws_are_spread_evenly_and_add_no_commit():
    node = cell.testing.Node()
    plain = node.create("0")
    plain.submit(0)
    ids, numbers = zip(*node.create("map(range(500), fn(_) { [uuid(), random()] })").submit(0).state, strict=True)
    assert len(set(ids)) == 500 and {uuid.UUID(id).version for id in ids} == {4}
    assert {int(number * 10) for number in numbers} == set(range(10))
    node.create(f"map(range(2000), fn(day) {{ add_days(0, day, {BERLIN}) }})").submit(0)
    dated = node.create(f"[uuid(), to_iso(~now, {BERLIN})]")
    assert dated.submit(0).head.index == plain.inspect().head.index
    node.verify()


def test_no_fork_or_restored_copy_repeats_an_id(tmp_path):
    node, restored = cell.testing.Node(), cell.testing.Node()
    original = node.create("let before = uuid(); sleep(10); [before, uuid()]", allow=["sleep"], name="ids")
    fork = node.cell(original.fork().cell)
    original.submit(0, nonce="n", wait=0)
    node.export(tmp_path / "bundle")
    restored.import_(tmp_path / "bundle")
    restored.cell("ids").resume()
    fork.submit(0, wait=0)
    for each in (node, restored):
        each.advance(10)
        each.verify()
    first, copy, forked = (handle.inspect().state for handle in (original, restored.cell("ids"), fork))
    assert first[0] == copy[0] and len({*first, *copy, *forked}) == 5


def test_replays_give_the_recorded_values_after_the_zone_rules_change(move_berlin):
    noted = []
    node = cell.testing.Node(adapters=[cell.adapter("note")(lambda effect: noted.append(effect.arguments))])
    source = f"""workflow;
        fn note() {{ let seen = [to_iso(0, {BERLIN}), uuid(), random()]; host::note(seen); sleep(10); seen }}
        let notes = [note(), note()];
    """
    node.deploy(source + "notes.typo", "notes", allow=["note", "sleep"])
    run = node.start("notes", "1")
    move_berlin("Japan")
    node.advance(20)
    assert [note[0][-6:] for note in noted] == ["+01:00", "+09:00"] and run.inspect().status == "stuck"

    move_berlin("Iceland")
    node.verify()
    assert node.deploy(source + "notes.typo;", "notes", dry_run=True).different == 0
    more = "let last = [uuid(), random()]; sleep(random() * 100); host::note(last); let all = [..notes, last, note()];"
    node.deploy(source + more + "all.typo", "notes")
    run.redrive(wait=0)
    node.advance(200)
    move_berlin("Japan")
    node.deploy(source + more + "all", "notes")
    run.redrive()
    assert run.result() == noted and noted[3][0].endswith("Z")
    node.verify()


def test_a_guard_or_a_migration_says_that_it_cannot_use_what_is_recorded():
    node = cell.testing.Node()
    node.deploy(f"workflow; receive {{ time if to_local(time, {BERLIN}).hour == 1 => time }}", "guarded")
    node.start("guarded", "1").submit(0)
    assert "must be recorded" in node.faults()[0].reason
    with pytest.raises(cell.Invalid, match="cannot use `uuid`"):
        node.create("0").upgrade("1", migrate="uuid()")


def test_a_filter_can_use_a_zone():
    node = cell.testing.Node()
    node.create("~mem", initial=0)
    assert len(node.list(where=f"to_local(~mem, {BERLIN}).hour == 1")) == 1
