"""An origin that begins with `admin:` keeps lower roles from writing straight to the agent layer's cells."""


def test_a_submitter_reaches_memory_only_by_its_routes(served):
    submitter = served.user(role="submitter")
    submitter.post("/notes", content="kept")
    events, wipe = "/cells/agent memory/events", {"op": "stage", "token": "t", "empty": True}
    for path, body in [(events, {"event": wipe}), (events.replace("events", "batches"), {"events": [wipe]})]:
        for queue_only in (False, True):
            assert submitter.refused("POST", path, **body, origin="admin:x", queue_only=queue_only) == (403, "denied")
    assert submitter.refused("POST", events, event=wipe) == (422, "faulted")
    assert submitter.post("/search", query="kept")["total"] == 1
