"""An order that is charged once, waits to be packed, and is refunded if that takes too long."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

import cell

app = cell.App()


@dataclass
class Order:
    item: str
    cents: int


# A step does the outside work. If a crash cuts one off, cell does not run it again unless it is marked as idempotent.
@app.step(timeout=30)
def charge(cents: int) -> str:
    # Call your payment service here, with the operation's id as its idempotency key.
    return f"payment-{cell.current_effect().operation[:8]}"


@app.step(timeout=30)
def refund(payment: str) -> None:
    print("refunded", payment)


# A workflow decides what happens next. The process may stop at any `await`, and another carries on from there.
@app.workflow
async def order(placed: Order) -> dict[str, str]:
    payment = await charge(placed.cents)
    try:
        cell.publish("awaiting packing")
        packed = await cell.receive({"op": "packed"}, timeout=timedelta(days=3))
    except (TimeoutError, asyncio.CancelledError):
        await refund(payment)
        raise
    return {"item": placed.item, "payment": payment, "parcel": packed["parcel"]}
