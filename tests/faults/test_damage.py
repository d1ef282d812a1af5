"""A damaged store gives the right answer or `corrupt`, and is left as it is."""

import random
import shutil
from itertools import islice

import pytest

import cell
from faults.wreckage import LOSSES, answers, cut, files, flip, flips, journal_end
from support import sized


def test_flipped_bits_give_the_right_answer_or_corrupt(sound, truth, tmp_path):
    tries, noticed = sized(52, 200), 0
    for file, offset, bit in islice(flips(sound, random.Random(3)), tries):
        victim = shutil.copytree(sound, tmp_path / "victim")
        flip(victim / file, offset, bit)
        before, found = files(victim), answers(victim)
        assert found == {what: truth[what] for what in found}, (file, offset, bit)
        if found != truth:
            noticed += 1
            assert files(victim) == before, (file, offset, bit)
        shutil.rmtree(victim)
    assert noticed > tries / 2


@pytest.mark.parametrize("loss", LOSSES)
def test_a_lost_or_cut_file_is_corrupt_and_never_an_older_state(victim, loss):
    LOSSES[loss](victim)
    before = files(victim)
    with pytest.raises(cell.Corrupt, match="cell repair"):
        cell.open(victim)
    assert files(victim) == before


def test_a_manifest_cut_anywhere_gives_no_older_state(victim, truth):
    manifest = next(victim.glob("tables/MANIFEST-*"))
    for size in range(manifest.stat().st_size - 1, 0, -37):
        cut(manifest, size)
        assert answers(victim) in ({}, truth), size


def test_the_command_line_names_the_way_out(victim, sh):
    flip(victim / "journal.log", 40)
    assert "cell repair" in sh.refused("corrupt", "submit", "no-0", 1)["error"]


@pytest.mark.parametrize("written", [1, 15, 16, 100, -1])
def test_a_torn_tail_that_was_never_acknowledged_opens_without_help(victim, truth, written):
    mark, start = (victim / "mark").read_bytes(), journal_end(victim)
    with cell.open(victim) as node:
        node.cell("no-1").submit(1000)
    journal = (victim / "journal.log").read_bytes()
    torn = journal[start : journal_end(victim)].rstrip(b"\0")[:written]
    (victim / "journal.log").write_bytes((journal[:start] + torn).ljust(len(journal), b"\0"))
    (victim / "mark").write_bytes(mark)
    assert answers(victim) == truth
    with cell.open(victim) as node:
        node.cell("no-1").submit(5)
    assert answers(victim)["no-1", "state"] == truth["no-1", "state"] + 5


@pytest.mark.parametrize("kept", [0, 10])
def test_a_kill_while_rocksdict_rewrites_its_settings_is_harmless(victim, truth, kept):
    cut(victim / "tables/rocksdict-config.json", kept)
    assert answers(victim) == truth
