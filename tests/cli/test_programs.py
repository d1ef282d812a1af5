"""`deploy`, `programs` and `start` on the command line."""

ORDER = '\ufeffworkflow;\r\nif event == null { fail("empty") }\r\nsleep(1);\r\n{order: ~key}\r\n'


def test_deploy_and_start_a_workflow(sh):
    sh.refused("syntax", "deploy", sh.write("order.rune", "workflow; 1 +"))
    assert not (sh.directory / "store").exists()
    deployed = sh("deploy", sh.write("order.rune", ORDER), "--allow", "sleep", "--keep", "30d")
    assert [deployed[name] for name in ("program", "version", "kind", "ungranted")] == ["order", 1, "workflow", []]
    assert not sh("deploy", "order.rune")["changed"]

    done = sh("start", "order/eu/100234", "1", "--wait", 30)
    assert (done["ending"], done["state"], done["duplicate"]) == ("done", {"order": "eu/100234"}, False)
    assert sh("start", "order/eu/100234", "1")["duplicate"]
    sh.refused("conflict", "start", "order/eu/100234", "2")
    assert sh.refused("faulted", "start", "order/2", "null")["line"] == 2
    sh.refused("not-found", "submit", "order/3", "1")
    assert sh.run("start", "order", "1").returncode == 2

    assert sh("deploy", "order.rune", "--no-grants")["ungranted"] == ["sleep"]
    assert [row["grants"] for row in sh("programs", "order")["programs"]] == [{"sleep": "allow"}, {}]
    assert "workflow" in sh.on_terminal("programs")


def test_try_a_version_on_the_actors(sh):
    assert "actor" in sh.on_terminal("deploy", sh.write("sum.rune", "~mem + event"))
    assert sh("submit", "sum/ann", "5")["version"] == 1
    sh.write("sum.rune", "{n: ~mem.n + 2 * event}")
    trial = "deploy", "sum.rune", "--migrate", "{n: ~mem}", "--dry-run"
    assert [(row["name"], row["what"]) for row in sh(*trial)["differences"]] == [("sum/ann", "state")]
    assert "sum/ann" in sh.on_terminal(*trial)
    assert sh(*trial[:-1])["version"] == 2
    assert sh("submit", "sum/ann", "1")["state"] == {"n": 7}
