"""Reading some of a state, and where derived files belong."""

import pytest

import cell


@pytest.mark.parametrize("size", [3, 3000])
def test_a_part_reads_keys_ranges_and_differences(node, size):
    rows = {f"{n:04}": {"n": n} for n in range(size)}
    handle = node.create("({rows: {..remove(~mem.rows, event), new: 1}})", initial={"rows": rows})
    before, after = handle.inspect().part()["rows"], handle.submit("0001").part()["rows"]
    assert (len(before), before["0002"]["n"].value, before["no"]["such"].value) == (size, 2, None)
    for start in ("", "0001", "1500x", "z"):
        assert [*before.keys(start)] == [key for key in rows if key > start]
    assert [*after.changed_since(before)] == ["0001", "new"] and "0001" not in after
    assert before.particle == cell.Part(rows).particle != after.particle


def test_the_cache_of_a_database_does_not_depend_on_its_password(database, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    joiner = "&" if "?" in database else "?"
    with cell.open(f"{database}{joiner}sslpassword=a") as one, cell.open(f"{database}{joiner}sslpassword=b") as two:
        assert one.cache_directory == two.cache_directory and one.cache_directory.startswith(str(tmp_path))
