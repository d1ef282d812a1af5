"""Stand-ins for the services behind order.rune: `cell work examples/order_adapters.py`."""

import cell

CARD_LIMIT = 1000


@cell.adapter("reserve", idempotent=True)
def reserve(effect):
    return f"reservation-{effect.operation[:8]}"


@cell.adapter("release", idempotent=True)
def release(effect):
    print("released", effect.arguments)


@cell.adapter("charge", timeout=30)
def charge(effect):
    if effect.arguments["amount"] > CARD_LIMIT:
        raise cell.Failed("card declined")
    return f"payment-{effect.operation[:8]}"


@cell.adapter("refund")
def refund(effect):
    print("refunded", effect.arguments)


@cell.adapter("ship")
async def ship(effect):
    return f"parcel-{effect.operation[:8]}"
