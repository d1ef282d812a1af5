"""The shop's workflow and its steps. The steps only print, where a real shop's would call a warehouse and a bank."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import cell

app = cell.App()


@dataclass
class Order:
    items: list[str]
    amount: Decimal


@dataclass
class Paid:
    payment: str


@dataclass
class Receipt:
    payment: str
    tracking: str


@app.step
def reserve(items: list[str]) -> str:
    return carry_out("reserved", ", ".join(items))


@app.step(idempotent=True)
def release(reservation: str) -> None:
    carry_out("released", reservation)


@app.step
def ship(reservation: str) -> str:
    return carry_out("shipped", reservation)


@app.step
def refund(payment: str) -> None:
    carry_out("refunded", payment)


def carry_out(what: str, subject: str) -> str:
    """The operation's id is the same in every attempt, so it serves the other system as an idempotency key."""
    reference = cell.current_effect().operation[:12]
    print(f"{what} {subject!r} as {reference}\n", end="", flush=True)
    return reference


@app.workflow(keep="90d")
async def checkout(order: Order) -> Receipt:
    reservation = await reserve(order.items)
    paid = None
    try:
        cell.publish("awaiting payment")
        paid = await cell.receive(Paid, timeout=timedelta(minutes=30))
        cell.publish("shipping")
        return Receipt(paid.payment, await ship(reservation))
    except (TimeoutError, cell.Failed, asyncio.CancelledError):
        if paid:
            await refund(paid.payment)
        await release(reservation)
        raise
