"""`import`: what it gives, where its errors and faults point, and that what is stored needs no file."""

import shutil

import pytest

import cell
import cell.testing

FILES = {
    "lib/money.rune": """import "rates.rune" as rates;
let cents = 100;
fn gross(net) { net + tax(net) }
fn tax(net) { div(net * rates.vat, cents) }
fn bill(order) {
    host::charge(gross(order.net));
    order.nmae
}
""",
    "lib/rates.rune": "let {vat} = {vat: 19};\nfn tell(x) { emit(x) }",
}
HEAD = 'import "lib/money.rune" as money;\n'


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("[money.gross(100), money.cents]", [119, 100]),
        ("map([100], money.tax)", [19]),
        ("let cents = 1; fn tax(x) { 0 } let early = twice(); fn twice() { 2 * money.gross(100) } early", 238),
        ('import "./lib/../lib/rates.rune" as rates; rates.vat', 19),
        ("initial money.gross(200); ~mem", 238),
        ("let money = {cents: 5}; money.cents", 5),
        ("let import = 1; let as = {import: import}; as.import", 1),
    ],
)
def test_what_an_import_gives(source, value):
    assert cell.evaluate(HEAD + source, imports=FILES).state == value


def test_a_program_asks_only_for_the_acts_that_it_can_reach():
    assert cell.check(HEAD + "money.gross(1)", imports=FILES).acts == []
    assert cell.check(HEAD + "money.bill(1)", imports=FILES).acts == ["charge"]


@pytest.mark.parametrize(
    ("source", "other", "place", "advice"),
    [
        ("money.gros(1)", "", "main.rune:2", "did you mean `gross`"),
        ("money.rates", "", "main.rune:2", "has no function or constant"),
        ("money.gross()", "", "main.rune:2", "takes 1 argument"),
        ("[money]", "", "main.rune:2", "not a value"),
        ("rebind money.cents = 1; 0", "", "main.rune:2", "cannot be rebound"),
        ("gross(1)", "", "main.rune:2", "unknown name"),
        ('import "a.rune" as money; 0', "", "main.rune:2", "two files"),
        ('import "a.rune"; 0', "", "main.rune:2", "gives its file a name"),
        ("import a; 0", "", "main.rune:2", "an import is written"),
        ('import "b.rune" as b; 0', "", "main.rune:2", "`imports` has no 'b.rune'"),
        ('import "/a.rune" as a; 0', "", "main.rune:2", "from this file's folder"),
        ('import "a" as a; 0', "", "main.rune:2", "ends in `.rune`"),
        ('fn f() { import "a.rune" as a; 1 } 0', "", "main.rune:2", "top level"),
        ('import "a.rune" as a; 0', '\nimport "main.rune" as m;', "a.rune:2", "main.rune imports a.rune imports main"),
        ('import "a.rune" as a; let x = 1; 0', "\n\nfn f() { x }", "a.rune:3", "unknown name"),
        ('import "a.rune" as a; 0', "fn f() { [1,\n2) }", "a.rune:2", "of line 1,"),
        ('import "a.rune" as a; 0', "let x = 1;\n~mem", "a.rune:2", "can hold only"),
        ('import "a.rune" as a; 0', "let x = uuid();", "a.rune:1", "make it a function"),
        ('import "a.rune" as a; a.f()', "\nfn f() { emit(1) }", "a.rune:2", "gives null"),
    ],
)
def test_an_error_names_its_file_and_line(source, other, place, advice):
    with pytest.raises(cell.Error, match=advice) as refusal:
        cell.check(HEAD + source, file="main.rune", imports=FILES | {"a.rune": other})
    details = refusal.value.details
    assert str(refusal.value).startswith(f"{place}:") and f"{details['file']}:{details['line']}" == place


def test_a_wait_and_a_fault_name_their_file_and_a_fix_there_is_a_new_version(tmp_path):
    node, source = cell.testing.Node(), HEAD + "workflow; money.bill(event)"
    node.deploy(source, "order", allow=["charge"], imports=FILES)
    assert not node.deploy(source, "order", imports=FILES | {"unused.rune": "?"}).changed
    run = node.start("order", "1", {"net": 100, "name": "ann"})
    view = run.inspect()
    assert (view.waiting_at.file, view.waiting_at.line, view.arguments) == ("lib/money.rune", 6, 119)
    run.outcome(view.operation, run.take(view.operation).attempt, None)
    assert [(fault.file, fault.line) for fault in node.faults()] == [("lib/money.rune", 7)]

    node.export(tmp_path / "bundle")
    restored = cell.testing.Node()
    restored.import_(tmp_path / "bundle")
    restored.verify()
    with pytest.raises(cell.Faulted, match=r"lib/money.rune:7:\d+\n +order.nmae"):
        run.redrive()
    fixed = FILES | {"lib/money.rune": FILES["lib/money.rune"].replace("nmae", "name")}
    assert node.deploy(source, "order", imports=fixed).version == 2
    run.redrive()
    assert run.result() == "ann"


def write_project(root):
    for name, text in {**FILES, "orders/sum.rune": 'import "../lib/money.rune" as money; money.gross(event)'}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())


def test_the_command_line_stores_the_files(sh):
    write_project(sh.directory)
    assert sh("eval", "orders/sum.rune", "--event", "100")["state"] == 119
    sh("deploy", "orders/sum.rune")
    sh("create", "orders/sum.rune", "--name", "alone")
    assert sh("upgrade", "alone", "orders/sum.rune", "--dry-run")["different"] == 0
    shutil.rmtree(sh.directory / "lib")
    assert [sh("submit", name, "200")["state"] for name in ("sum/1", "alone")] == [238, 238]
    sh("verify")


def test_python_reads_beside_the_file_and_within_the_project(tmp_path, monkeypatch):
    write_project(tmp_path)
    source = (tmp_path / "orders/sum.rune").read_text()
    monkeypatch.chdir(tmp_path)
    assert cell.testing.Node().create(source, file="orders/sum.rune").submit(100).state == 119
    with pytest.raises(cell.Error, match=r"there is no file orders/gone\.rune"):
        cell.check('import "gone.rune" as gone; 0', file="orders/sum.rune")

    monkeypatch.chdir(tmp_path / "orders")
    (tmp_path / "orders/link.rune").symlink_to(tmp_path / "lib/rates.rune")
    for leaving in (source, 'import "link.rune" as link; 0'):
        with pytest.raises(cell.Error, match="outside the project"):
            cell.check(leaving, file="sum.rune")
