import fcntl
import os
import socket
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import cell
from cell_agent.policy import Policy
from cell_agent.secrets import Secrets
from cell_agent.tools import Toolbox

KEY = "dummy-key-0123456789"
confines = pytest.mark.skipif(
    subprocess.run("unshare -Urmpf --mount-proc unshare -U true", shell=True, capture_output=True).returncode != 0,
    reason="this system gives no user namespaces",
)
LOOPBACK = {"allow": [{"domain": "127.0.0.1"}]}


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("DUMMY_KEY", KEY)
    (tmp_path / "work/store").mkdir(parents=True)
    return tmp_path / "work"


@pytest.fixture
def use(work):
    def use(tool, policy=None, settings=None, approved=False, **arguments):
        rules, secrets = Policy.of(policy or {}), Secrets(["DUMMY_KEY"])
        with Toolbox(settings or {}, rules, work, None, secrets, [work / "store"]) as box:
            return box.run(tool, arguments, approved, "operation-1")

    return use


def test_a_write_needs_approval_and_keeps_the_mode(use, work):
    with pytest.raises(cell.Failed, match="default:ask"):
        use("write_file", path="a/b.sh", content="x")
    assert not (work / "a").exists()
    use("write_file", approved=True, path="a/b.sh", content="one")
    (work / "a/b.sh").chmod(0o750)
    use("write_file", approved=True, path="a/b.sh", content="二\n")
    assert use("read_file", path="a/b.sh") == "二\n"
    assert (work / "a/b.sh").stat().st_mode & 0o777 == 0o750
    with pytest.raises(cell.Failed, match="directory"):
        use("write_file", approved=True, path="a", content="")
    assert use("list_files") == "a/" and use("list_files", path="a") == "b.sh"


def test_an_approval_does_not_follow_a_link_that_moved(work):
    box = Toolbox({}, Policy.of({}), work, None, Secrets([]), [work / "store"])
    arguments = {"path": "out/x", "content": ""}
    assert box.decide("write_file", arguments).verdict == "ask"
    (work / "out").symlink_to("store")
    with pytest.raises(cell.Failed, match="guard:protected"):
        box.run("write_file", arguments, True, "operation-1")
    assert os.listdir(work / "store") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_long_file_comes_in_parts(use, work, encoding):
    lines = [f"línea {number}" for number in range(100)]
    (work / "long").write_bytes("\r\n".join(lines).encode(encoding))
    read, more = [], "line=1]"
    while "line=" in more:
        *some, more = use("read_file", settings={"output": 300}, path="long", line=int(more.split("=")[1][:-1])).split(
            "\n"
        )
        read += some
    assert [*read, more] == lines
    assert use("search_files", pattern="^línea 0$") == "long:1: línea 0"


def test_what_is_not_a_text_file_is_a_definite_failure(use, work):
    (work / "binary").write_bytes(b"\0\1")
    os.mkfifo(work / "pipe")
    for path, hint in {"binary": "not text", "pipe": "plain file", ".": "list_files", "gone": "No such"}.items():
        with pytest.raises(cell.Failed, match=hint):
            use("read_file", path=path)
    assert use("search_files", pattern=".") == "[no matches]"


def test_listing_and_search_show_nothing_that_reading_would_not(use, work):
    for name in ("a.txt", "sub/b.py", ".env", "store/data", "private/c.txt", "../outside.txt"):
        (work / name).parent.mkdir(exist_ok=True)
        (work / name).write_text(f"first\nneedle {KEY}\n")
    for name, target in {"up": "..", "plain": ".env", "shelf": "store", "sub/again": ".."}.items():
        (work / name).symlink_to(target)
    os.link(work / ".env", work / "twin")
    how = {"policy": {"deny": [{"tool": "read_file", "path": "private"}]}, "approved": True}
    assert use("list_files", **how) == "a.txt\nsub/"
    assert use("search_files", pattern="ne+dle", **how) == "a.txt:2: needle [secret]\nsub/b.py:2: needle [secret]"
    assert use("search_files", pattern="first", glob="*.py", **how) == "sub/b.py:1: first"


def test_a_search_is_bounded_whatever_the_pattern(use, work):
    (work / "a").write_text(("a" * 80 + "!\n") * 5000)
    (work / "b").write_text("a\n" * 100_000)
    assert "stopped after" in use("search_files", settings={"timeout": 0.3}, pattern="(a+)+$")
    assert use("search_files", pattern="a").endswith("[stopped at 200 matches]")
    with pytest.raises(cell.Failed, match="not a regular expression"):
        use("search_files", pattern="(")


@confines
def test_a_command_gets_no_secrets_and_its_output_is_bounded(use, work, monkeypatch):
    monkeypatch.setenv("UNDECLARED_TOKEN", "abc")
    said = use("run_command", approved=True, command=f"env; pwd; echo {KEY} >&2; exit 3")
    assert said.startswith("exit code 3\n") and said.endswith(f"{work}\n[secret]\n")
    assert "DUMMY_KEY" not in said and "UNDECLARED" not in said and "CELL_OPERATION=operation-1" in said
    said = use("run_command", approved=True, command="seq 500000")
    assert said.startswith("exit code 0\n1\n2\n") and said.endswith("\n500000\n") and len(said) < 8100


@confines
def test_a_command_that_overruns_is_unknown_and_leaves_nothing_running(use, work):
    with pytest.raises(cell.Unsure, match=r"killed after 0.5 seconds.*\[secret\]"):
        use("run_command", approved=True, command=f"echo {KEY}; flock lock sleep 600 & wait", timeout=0.5)
    with open(work / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # free once the command is gone
    assert use("run_command", approved=True, command="sleep 60 & echo left") == "exit code 0\nleft\n"


@confines
def test_a_command_sees_neither_the_store_nor_secret_files(use, work, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    closed = [".env", "store/data", "sub/a b/tls.key", "copy/data", "../.ssh/anything", "../linked"]
    for name in (*closed, "plain", "copy/FORMAT"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("cell store" if "FORMAT" in name else "private" if name in closed else "public")
    (work / ".env.local").symlink_to("../linked")
    line = "umount .env store; echo x > .env; rm -rf store; grep -Rh p ..; echo made > new; id -u"
    said = use("run_command", approved=True, command=line)
    assert "public" in said and "private" not in said and said.endswith(f"\n{os.getuid()}\n")
    assert {(work / name).read_text() for name in closed} == {"private"} and (work / "new").read_text() == "made\n"
    assert "private" in use("run_command", settings={"confine": False}, approved=True, command="cat .env")


@confines
def test_git_works_in_a_command_and_gives_no_secret_away(use, work):
    def outside(line):
        return subprocess.run(line, shell=True, cwd=work, check=True, capture_output=True, text=True).stdout

    outside(
        "git init -q .. && git config user.name a && git config user.email a@example.com && mkdir secrets && "
        "git remote add origin https://a:private@example.com/r && echo public | tee a .env.example secrets/code.py && "
        "git add . && git commit -qm first && echo private | tee .env .env.example secrets/local"
    )
    said = use("run_command", approved=True, command="echo more >> a; git commit -qam second; git add -f .env")
    said += use("run_command", approved=True, command="git remote -v; cat .env .env.example secrets/*")
    assert "example.com/r" in said and said.count("public") == 2 and "private" not in said
    assert outside("git show --name-only --format=%s").split() == ["second", "work/a"]


@pytest.mark.parametrize("unshare", [None, "#!/bin/sh\necho not permitted; exit 1"])
def test_a_command_that_cannot_be_confined_is_not_run(use, work, tmp_path, monkeypatch, unshare):
    if unshare:
        (tmp_path / "unshare").write_text(unshare)
        (tmp_path / "unshare").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(cell.Failed, match="confine = false"):
        use("run_command", approved=True, command=": > ran")
    assert not (work / "ran").exists()


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        page, _, target = self.path.partition("?")
        if page == "/cut":
            return
        self.send_response({"/to": 302, "/circle": 302, "/missing": 404}.get(page, 200))
        self.send_header("Location", target or "/circle")
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(f"{self.headers['Host']} {KEY}".encode())
            while page in ("/endless", "/drip"):
                self.wfile.write(b"x" * (65_536 if page == "/endless" else 1))
                time.sleep(0.01)

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    """A server on loopback, to which every name resolves."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.asked, server.looked_up, server.url = [], [], f"http://127.0.0.1:{server.server_port}"

        def resolve(name, port, *_, **__):
            server.looked_up.append(name)
            return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_fetch_follows_redirects_within_bounds(use, site):
    assert use("fetch_url", LOOPBACK, url=f"{site.url}/to?/page") == f"127.0.0.1:{site.server_port} [secret]"
    assert len(use("fetch_url", LOOPBACK, url=f"{site.url}/endless")) < 8100


def test_a_fetch_that_reached_the_server_is_never_said_not_to_have_happened(use, site):
    for page, hint in {"missing": "HTTP 404", "circle": "more than 5", "to?file:///x": "not followed"}.items():
        assert hint in use("fetch_url", LOOPBACK, url=f"{site.url}/{page}")
    assert "rest could not be read" in use("fetch_url", LOOPBACK, {"timeout": 2}, url=f"{site.url}/drip")
    with pytest.raises(cell.Unsure, match="was sent"):
        use("fetch_url", LOOPBACK, url=f"{site.url}/cut")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(cell.Failed, match="cannot fetch"):
            use("fetch_url", LOOPBACK, url=f"http://127.0.0.1:{unheard.getsockname()[1]}/")


def test_a_write_that_fails_leaves_no_folders(use, work):
    with pytest.raises(cell.Failed, match="too long"):
        use("write_file", approved=True, path=f"new/deeper/{'x' * 300}", content="")
    assert not (work / "new").exists()


def test_each_redirect_is_judged_anew_and_an_approval_is_for_one_host(use, site):
    asking = {"ask": [{"domain": "127.0.0.1"}]}
    assert "[secret]" in use("fetch_url", asking, approved=True, url=f"{site.url}/to?/page")
    for policy in (LOOPBACK, asking):
        told = use("fetch_url", policy, approved=True, url=f"{site.url}/to?http://other.test:{site.server_port}/there")
        assert "not followed" in told and "default:ask" in told
    assert "/there" not in site.asked and "other.test" not in site.looked_up


def test_a_name_is_judged_by_its_addresses_and_looked_up_once(use, site):
    url = f"http://wiki.test:{site.server_port}/"
    with pytest.raises(cell.Failed, match="default:private-address"):
        use("fetch_url", {"allow": [{"domain": "wiki.test"}]}, approved=True, url=url)
    assert site.asked == []
    site.looked_up.clear()
    policy = {"allow": [{"domain": "wiki.test", "address": "127.0.0.0/8"}]}
    assert use("fetch_url", policy, url=url).startswith("wiki.test:")
    assert site.looked_up.count("wiki.test") == 1


@pytest.mark.parametrize(
    ("encoding", "ending"),
    [("utf-8", "\n"), ("utf-8", "\r"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("latin-1", "\n")],
)
def test_an_edit_changes_only_its_text(use, work, encoding, ending):
    (work / "a").write_text("café\none\ntwo\n", encoding, newline=ending)
    (work / "wanted").write_text("café\n1\n2\n3\n", encoding, newline=ending)
    use("edit_file", approved=True, path="a", old="one\ntwo", new="1\n2\n3")
    assert (work / "a").read_bytes() == (work / "wanted").read_bytes()


def test_an_edit_keeps_mixed_line_ends_and_never_mixes_encodings(use, work):
    (work / "a").write_bytes(b"caf\xe9\r\none\ntwo\r\nthree\none\r\ntwo")
    with pytest.raises(cell.Failed, match="more than once"):
        use("edit_file", approved=True, path="a", old="one\ntwo", new="1")
    with pytest.raises(cell.Failed, match="not UTF-8"):
        use("edit_file", approved=True, path="a", old="three", new="tr\u00e8s")
    with pytest.raises(cell.Failed, match="not in the file"):
        use("edit_file", approved=True, path="a", old="\r", new="", all=True)
    use("edit_file", approved=True, path="a", old="one\ntwo", new="1\n2", all=True)
    assert (work / "a").read_bytes() == b"caf\xe9\r\n1\n2\r\nthree\n1\r\n2"
    (work / "a").write_text("one", "utf-32")
    with pytest.raises(cell.Failed, match="not text"):
        use("edit_file", approved=True, path="a", old="o", new="0")


def test_an_edit_needs_one_match_and_obeys_the_rules_on_writing_and_reading(use, work):
    (work / "a").write_text("x x")
    for old, words in (("y", "not in the file"), ("x", "more than once")):
        with pytest.raises(cell.Failed, match=words):
            use("edit_file", approved=True, path="a", old=old, new="z")
    for tool in ("write_file", "read_file"):
        with pytest.raises(cell.Failed):
            use("edit_file", {"deny": [{"tool": tool}]}, approved=True, path="a", old="x x", new="z")
    use("edit_file", {"allow": [{"tool": "write_file"}]}, path="a", old="x", new="z", all=True)
    assert (work / "a").read_text() == "z z"
