"""The outside work that order.rune asks for."""

import cell


# If a crash cuts an adapter off, cell does not run it again unless it is marked as idempotent.
@cell.adapter("charge", timeout=30)
def charge(effect: cell.Effect) -> str:
    # Call your payment service here, with the operation's id as its idempotency key.
    return f"payment-{effect.operation[:8]}"


@cell.adapter("refund", timeout=30)
def refund(effect: cell.Effect) -> None:
    print("refunded", effect.arguments)
