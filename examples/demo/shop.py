"""The shop of `make demo`. Its bank is the file bank.txt, which has one line for each charge."""

import os
import time
from pathlib import Path

import cell

app = cell.App()
BANK = Path("bank.txt")


# This bank shows a charge at once, so it can be asked at once. For a real one, keep the default of 30 seconds.
@app.step(settle_after=0)
def charge(order: str, cents: int) -> str:
    with BANK.open("a") as bank:
        bank.write(f"order {order} was charged {cents} cents\n")
    time.sleep(int(os.environ.get("BANK_DELAY", "0")))  # The money has moved, and the answer is on its way.
    return f"receipt-{order}"


@charge.lookup
def find_charge(order: str, cents: int) -> str:
    """cell asks this when a crash has cut a charge off, and nobody knows whether it happened."""
    if not BANK.exists() or f"order {order} was" not in BANK.read_text():
        raise cell.Absent
    return f"receipt-{order}"


@app.step
def ship(receipt: str) -> str:
    return f"shipped against {receipt}"


@app.workflow
async def checkout(cents: int) -> str:
    receipt = await charge(cell.key(), cents)
    await cell.receive({"op": "packed"})
    return await ship(receipt)
