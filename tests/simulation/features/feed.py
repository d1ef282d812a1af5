"""A reader of the feed gets every durable commit once, across crashes, while retention purges workflows behind it.

Its moves are made only in the runs that favour them. Every run ends by reading the whole feed.
"""

from collections import Counter, defaultdict
from unittest.mock import patch

import cell
from cell_engine import keys
from cell_engine.history import feed_pages
from cell_engine.port import rows
from simulation.registry import move, on, plant


class Reader:
    def __init__(self):
        self.cursor = None
        self.commits = defaultdict(list)
        self.purges = Counter()

    def take(self, page):
        for commit in page.commits:
            assert not self.purges[commit.cell], "the feed went on about a purged cell"
            if commit.get("purged"):
                self.purges[commit.cell] += 1
            else:
                assert commit.index == len(self.commits[commit.cell]), "the feed has a gap or a repeat"
                self.commits[commit.cell].append(commit.commit)
        self.cursor = page.cursor


@move(0)
def read_feed(world, chance):
    reader = world.notes(Reader)
    if reply := world.ask(chance, "feed", None, after=reader.cursor, limit=chance.choice([1, 2, 20])):
        reader.take(reply.answer)


@move(0)
def start_brief_workflow(world, chance):
    world.ask(chance, "deploy", None, source="workflow; event", name="brief", keep="1s")
    world.ask(chance, "start", None, program="brief", key=str(chance.randrange(20)), value=[])


@on("at rest")
def the_reader_has_every_history(world, handles):
    node, reader = cell.testing.Node(store=world.store.copy(), now=world.now), world.notes(Reader)
    node.advance(seconds=1)
    while (page := node.feed(reader.cursor, states=False)).commits:
        reader.take(page)
    assert len(reader.purges) == len([*rows(node._holder.store, keys.PURGED)]), "the feed has a gap at a purge"
    for row in node.list():
        assert row.program != "brief", "a workflow was kept past its time"
        assert reader.commits[row.cell][-1] == node.cell(row.cell).inspect().head.commit, (
            "the feed has a gap at its end"
        )


FAVOURED = [read_feed, start_brief_workflow]


def skipping(reader, start, end, limit, items=feed_pages.FeedReader._items):
    return items(reader, start._replace(number=1 << 30), end, limit)


plant(
    "resume the feed after a whole change", patch.object(feed_pages.FeedReader, "_items", skipping), "gap", [read_feed]
)
