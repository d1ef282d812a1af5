"""A Pydantic AI agent that answers a customer, and may refund an order. It survives a crash at any point.

    cell work examples/support_agent.py:app &
    cell start ticket/7 '"My lamp from order 1042 came broken."' --wait 60

With no MODEL set, such as MODEL=openai:gpt-5.2, a stand-in calls each tool once and repeats what they said.
"""

import os
import sys

from pydantic_ai import Agent

import cell
from cell.pydantic_ai import CellDurability

app = cell.App()
agent = Agent(
    os.environ.get("MODEL", "test"),
    name="support",
    instructions="Help the customer. Look an order up first, and refund it only if it came broken.",
    capabilities=[CellDurability()],
)


@agent.tool_plain(metadata={"cell": {"idempotent": True}})
def look_up(order: int) -> dict[str, str]:
    """Say what an order held, and what became of it."""
    return {"item": "lamp", "price": "49.00", "status": "delivered"}


@agent.tool_plain
def refund(order: int) -> str:
    """Pay the price of an order back."""
    # If the worker dies in here, the ticket waits as `unknown-outcome`, and the money is not paid a second time.
    print(f"refunding order {order} under the key {cell.current_effect().operation}", file=sys.stderr)
    return "refunded"


@app.workflow
async def ticket(complaint: str) -> str:
    return (await agent.run(complaint)).output
