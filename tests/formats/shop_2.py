"""The app and the adapter that made the fixtures of format 2, and that carry them on.

The fixtures are replayed on this code, so what it asks for must never change.
"""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

import cell

app = cell.App()
done = []  # The effects that have been carried out in this process.
closed = {"north"}  # The warehouses that cannot ship.


@cell.adapter("host")
def host(effect):
    done.append(effect.arguments)
    return effect.arguments


@dataclass
class Order:
    amount: Decimal


@dataclass
class InStock:
    warehouse: str


@app.step
def charge(order: Order, reference: str) -> str:
    done.append("charge")
    return f"paid {order.amount}"


@app.step
def ship(warehouse: str) -> str:
    done.append("ship")
    if warehouse in closed:
        raise cell.Failed("nobody is there")
    return f"from {warehouse}"


@app.workflow
async def checkout(order: Order) -> list[str]:
    payment, _ = await asyncio.gather(charge(order, f"{cell.uuid()} {cell.random()}"), asyncio.sleep(1))
    cell.publish("awaiting stock")
    return [payment, await ship((await cell.receive(InStock)).warehouse)]


@app.actor
@dataclass
class Account:
    balance: Decimal = Decimal(0)

    async def deposit(self, amount: Decimal) -> Decimal:
        self.balance += amount
        return self.balance
