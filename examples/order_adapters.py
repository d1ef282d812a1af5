"""Stand-ins for the services behind order.rune: `cell work examples/order_adapters.py`."""

import cell


@cell.adapter("reserve", idempotent=True)
def reserve(effect):
    return f"reservation-{effect.operation[:8]}"


@cell.adapter("release", idempotent=True)
def release(effect):
    print("released", effect.arguments)


@cell.adapter("refund", timeout=30)
def refund(effect):
    print("refunded", effect.arguments)


@cell.adapter("ship")
async def ship(effect):
    return f"parcel-{effect.operation[:8]}"
