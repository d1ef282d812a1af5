"""A trace follows an event through its effects, messages and children, in whichever process they run."""

import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import cell
from cell.stores.memory import MemoryStore

PARENT = 'workflow; host::pay(1); send("ledger/a", 1); send("ledger/b", 1, {after: 50}); child("parcel/p", 1)'


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    return exporter.get_finished_spans


def calling():
    return trace.get_tracer("test").start_as_current_span("caller")


def test_one_trace_has_each_effect_and_event_once(spans):
    app, store = cell.App(), MemoryStore()

    @app.step
    async def ship(number: int) -> int:
        with trace.get_tracer("test").start_as_current_span("carrier"):
            return await asyncio.sleep(0, number)

    @app.workflow
    async def parcel(number: int) -> int:
        return await ship(await ship(number))

    first = cell.testing.Node(store=store)
    first.deploy(PARENT, "order", allow=["pay", "send", "child"])
    first.deploy("event", "ledger")
    with calling() as caller:
        first.start("order", "1")
    first.close()
    node = cell.testing.Node(store=store, app=app, adapters=[cell.adapter("pay")(lambda effect: 1)])
    node.advance(100)
    assert node.cell("order/1").result(0) == 1
    node.verify()

    twice = ["carrier", "effect ship"] * 2
    expected = ["caller", "effect pay", "event ledger", "event parcel", "event order", *twice]
    assert sorted(span.name for span in spans()) == sorted(expected)
    assert {span.context.trace_id for span in spans()} == {caller.get_span_context().trace_id}
    ships = {span.context.span_id for span in spans() if span.name == "effect ship"}
    assert {span.parent.span_id for span in spans() if span.name == "carrier"} == ships


def test_a_span_names_an_error_and_leaves_out_its_text(spans):
    @cell.adapter("pay")
    def pay(effect):
        raise cell.Failed(f"the secret of {effect.context}")

    payer = cell.testing.Node(adapters=[pay]).create("host::pay(1)", allow=["pay"])
    with calling(), pytest.raises(cell.Faulted, match="the secret of account 7"):
        payer.submit(1, context="account 7")
    assert [span.attributes.get("error.type") for span in spans()] == ["Failed", "faulted", None]
    assert "secret" not in "".join(span.to_json() for span in spans())


def test_an_events_id_and_its_nonce_do_not_depend_on_the_trace(spans):
    plain, traced = (cell.testing.Node().create("event", name="c") for _ in range(2))
    with calling():
        view = traced.submit(1, nonce="n")
    assert view.event == plain.submit(1, nonce="n").event
    with calling():
        assert traced.submit(1, nonce="n").duplicate


def test_the_trace_crosses_the_socket_and_waits_in_the_inbox(spans, tmp_path):
    with cell.open(tmp_path / "s"), cell.open(tmp_path / "s") as client:
        counter = client.create("event")
        counter.submit(1, queue_only=True)
        with calling() as caller:
            counter.submit(2)
    assert [(span.name, span.parent and span.parent.span_id) for span in spans()] == [
        ("event cell", caller.get_span_context().span_id),
        ("caller", None),
    ]
