"""Decisions alone: nothing here runs a tool or opens a connection."""

import os
import sysconfig

import pytest

import cell
from cell_agent.policy import Policy
from cell_agent.secrets import Secrets
from cell_agent.tools import Toolbox
from cell_agent.tools.checking import check_settings

EVERYTHING = {"allow": [{"tool": "*"}, {"path": "/"}]}


@pytest.fixture
def work(tmp_path):
    work = tmp_path / "work"
    for name in ("notes.txt", "src/a.py", ".env", "store/data", "pack.toml", "../outside.txt"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("text")
    for name, target in {"out": "..", "innocent": ".env", "shelf": "store", "loop": "loop", "b.py": "src/a.py"}.items():
        (work / name).symlink_to(target)
    return work


@pytest.fixture
def decide(work):
    def decide(policy, tool, **arguments):
        box = Toolbox({}, Policy.of(policy), work, None, Secrets([]), [work / "store", work / "pack.toml"])
        return box.decide(tool, arguments)[:2]

    return decide


def test_by_default_only_reading_inside_the_workspace_is_allowed(decide, work):
    for path in ("notes.txt", "src/../notes.txt", str(work / "notes.txt"), "b.py", "secrets.py", "environment.md"):
        assert decide({}, "read_file", path=path) == ("allow", "default:read")
    assert decide({}, "list_files") == ("allow", "default:read")
    assert decide({}, "write_file", path="new.txt", content="") == ("ask", "default:ask")
    assert decide({}, "run_command", command="true") == ("ask", "default:ask")
    assert decide({}, "fetch_url", url="https://example.com/") == ("ask", "default:ask")
    assert decide({"otherwise": "deny"}, "run_command", command="true") == ("deny", "default:deny")


@pytest.mark.parametrize("path", ["../outside.txt", "out/outside.txt", "loop/../out/outside.txt", "../work2/x", "~/x"])
def test_a_path_outside_needs_a_rule_that_names_it(decide, path):
    for policy in ({}, {"allow": [{"tool": "*"}]}, {"allow": [{"path": "**"}]}):
        assert decide(policy, "read_file", path=path) == ("deny", "default:outside-workspace")
    assert decide({"ask": [{"name": "mine", "path": "/"}]}, "read_file", path=path) == ("ask", "mine")


@pytest.mark.parametrize(
    ("rule", "paths"),
    [
        ("guard:protected", ["store", "store/data", "shelf/new", "src/../store/data", "STORE/data", "pack.toml"]),
        ("guard:secret-file", [".env", "innocent", "out/work/.env", "a/.ENV.local", "prod.env", ".env/../innocent"]),
        ("guard:secret-file", ["id_rsa", "tls.key.bak", ".aws/config", "credentials.json", ".netrc", ".git/config"]),
    ],
)
def test_no_rule_opens_what_is_guarded(decide, rule, paths):
    for path in paths:
        assert decide(EVERYTHING, "read_file", path=path) == ("deny", rule), path
        assert decide(EVERYTHING, "list_files", path=path) == ("deny", rule), path
        assert decide(EVERYTHING, "search_files", path=path, pattern=".") == ("deny", rule), path
        assert decide(EVERYTHING, "write_file", path=path, content="") == ("deny", rule), path


def test_other_stores_hard_links_and_code_are_guarded(decide, work):
    cell.open(work / "copy").close()
    assert decide(EVERYTHING, "read_file", path="copy/lock") == ("deny", "guard:protected")
    assert decide(EVERYTHING, "write_file", path="agent.toml", content="") == ("deny", "guard:protected")
    (work / ".env.local").symlink_to("notes.txt")
    assert decide(EVERYTHING, "read_file", path="notes.txt") == ("deny", "guard:secret-file")
    os.link(work / ".env", work / "twin")
    assert decide(EVERYTHING, "read_file", path="twin") == ("deny", "guard:hard-link")
    for path in (".git/hooks/pre-commit", sysconfig.get_path("purelib") + "/x.pth"):
        assert decide(EVERYTHING, "write_file", path=path, content="") == ("deny", "guard:code")


def test_the_strictest_rule_wins_and_is_named(decide):
    policy = {
        "allow": [{"class": "writes_files", "path": ["src", "*.md"]}],
        "ask": [{"name": "tests", "tool": "write_*", "path": "**/test_*.py"}],
        "deny": [{"path": "src/vendor"}],
    }
    for path, answer in {
        "src/deep/a.py": ("allow", "policy.allow[0]"),
        "README.md": ("allow", "policy.allow[0]"),
        "docs/x.md": ("ask", "default:ask"),
        "src2/a.py": ("ask", "default:ask"),
        "src/deep/test_a.py": ("ask", "tests"),
        "src/Vendor/test_a.py": ("deny", "policy.deny[0]"),
    }.items():
        assert decide(policy, "write_file", path=path, content="") == answer, path
    assert decide({"allow": [{"path": "**"}]}, "run_command", command="true") == ("ask", "default:ask")


def test_domains_match_whole_names(decide):
    policy = {"allow": [{"domain": ["example.com", "*.example.org", "bücher.example"]}]}
    for host in ("example.com", "EXAMPLE.com.:8443", "a.b.example.org", "bücher.example"):
        assert decide(policy, "fetch_url", url=f"https://{host}/")[0] == "allow", host
    for host in ("notexample.com", "example.com.test", "a.example.com", "other.test/example.com"):
        assert decide(policy, "fetch_url", url=f"https://{host}/")[0] == "ask", host


@pytest.mark.parametrize(
    "host",
    "127.0.0.1 localhost a.localhost 127.1 2130706433 0x7f000001 0.0.0.0 10.1.2.3 192.168.0.9 169.254.7.7 100.64.0.1 "  # noqa: SIM905
    "224.0.0.1 [::1] [fe80::1] [fd00::1] [::ffff:10.1.2.3] [64:ff9b::a01:203] [2002:a01:203::]".split(),
)
def test_a_private_address_needs_a_rule_that_names_it(decide, host):
    for policy in ({}, {"allow": [{"class": "network"}]}, {"allow": [{"domain": "*"}]}):
        assert decide(policy, "fetch_url", url=f"http://{host}/") == ("deny", "default:private-address")
    assert decide({"allow": [{"address": ["0.0.0.0/0", "::/0"]}]}, "fetch_url", url=f"http://{host}/")[0] == "allow"


def test_a_malformed_call_is_denied_with_a_reason(work):
    box = Toolbox({"builtin": ["read_file", "fetch_url"]}, Policy.of(EVERYTHING), work, None, Secrets([]), [])
    for name, arguments, hint in [
        ("run_command", {"command": "true"}, "use read_file, fetch_url"),
        ("read_file", "{broken", "JSON object"),
        ("read_file", {}, "'path' is a required"),
        ("read_file", {"path": "a", "approved": True}, "the fields are path, line"),
        ("read_file", {"path": "a\0"}, "NUL"),
        ("read_file", {"path": ["x" * 10**6]}, "not of type 'string'"),
        ("fetch_url", {"url": "file:///notes.txt"}, "http://"),
        ("fetch_url", {"url": "http://example.com@example.org/"}, "no user name"),
        ("fetch_url", {"url": "http://example.com:port/"}, "malformed"),
    ]:
        verdict, rule, reason = box.decide(name, arguments)
        assert verdict == "deny" and rule.startswith("call:") and hint in reason and len(reason) < 600


@pytest.mark.parametrize(
    ("check", "table", "hint"),
    [
        (Policy.of, {"alow": []}, "alow"),
        (Policy.of, {"otherwise": "allow"}, "policy.otherwise"),
        (Policy.of, {"allow": [{"name": "all"}]}, "no condition"),
        (Policy.of, {"allow": [{"path": []}]}, "path"),
        (Policy.of, {"deny": [{"class": "write"}]}, "writes_files"),
        (Policy.of, {"allow": [{"path": "../x"}]}, "absolute"),
        (Policy.of, {"deny": [{"domain": "https://example.com"}]}, "not a domain"),
        (Policy.of, {"allow": [{"address": "home"}]}, "home"),
        (check_settings, {"builtin": ["read"]}, "read_file"),
        (check_settings, {"mcp": {"a": {}}}, "command"),
        (check_settings, {"plugins": ["absent"]}, "install"),
    ],
)
def test_a_faulty_table_is_refused(check, table, hint):
    with pytest.raises(cell.Invalid, match=hint):
        check(table)


def test_a_restriction_holds_through_links_and_a_permission_does_not(decide, work):
    (work / "private").symlink_to("src")
    (work / "notes.lnk").symlink_to("notes.txt")
    closed = {"deny": [{"name": "closed", "path": ["private", "*.lnk"]}]}
    for path in ("private/a.py", "src/a.py", "b.py", "notes.lnk"):
        assert decide(closed, "read_file", path=path) == ("deny", "closed")
    assert decide({"allow": [{"path": "private"}]}, "write_file", path="private/a.py", content="")[0] == "ask"


def test_a_restriction_on_a_misspelled_tool_is_refused(work):
    policy = Policy.of({"deny": [{"tool": "run-command"}]})
    with pytest.raises(cell.Invalid, match="run-command"):
        check_settings({}, policy)
    with pytest.raises(cell.Invalid, match="run-command"), Toolbox({}, policy, work, None, Secrets([]), []):
        pass
