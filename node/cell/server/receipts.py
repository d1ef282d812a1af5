"""Receipts: the store's signature on the commit that a write left a cell at."""

import json
import re
from collections.abc import Mapping
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from cell_model.errors import Corrupt, Invalid

DOMAIN = b"cell receipt 1\n"
SIGNED = ("cell", "commit", "index", "public_key", "tenant")

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _message(receipt: Mapping[str, Any]) -> bytes:
    return DOMAIN + _encode([receipt[name] for name in SIGNED]).encode()


class Signer:
    def __init__(self, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.public_key = self._key.public_key().public_bytes_raw().hex()

    def receipt(self, tenant: str, cell: str, head: Mapping[str, Any] | None) -> dict[str, Any]:
        index, commit = (head["index"], head["commit"]) if head else (None, None)
        receipt = {"tenant": tenant, "cell": cell, "index": index, "commit": commit, "public_key": self.public_key}
        receipt["signature"] = self._key.sign(_message(receipt)).hex()
        return receipt


def verify(document: Any, public_key: str | None) -> dict[str, Any]:
    """Check a receipt, or an answer that holds one. Without `public_key` that shows it whole, but not whose it is."""
    receipt = document.get("receipt", document) if isinstance(document, dict) else None
    if not isinstance(receipt, dict) or receipt.keys() != {*SIGNED, "signature"}:
        raise Invalid(f"this is not a server's receipt, which has exactly the fields {', '.join(SIGNED)} and signature")
    if public_key is not None and not re.fullmatch("[0-9a-f]{64}", public_key.strip().lower()):
        raise Invalid("a public key is 64 hex digits, as `cell serve` prints it")
    if public_key is not None and receipt["public_key"] != public_key.strip().lower():
        raise Corrupt(
            "the receipt does not name the expected public key: it is another store's, or has been altered. "
            "`--public-key` gives the key to expect"
        )
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(receipt["public_key"]))
        key.verify(bytes.fromhex(receipt["signature"]), _message(receipt))
    except (InvalidSignature, TypeError, ValueError):
        raise Corrupt("the receipt's signature does not match its content: it has been altered") from None
    head = {"index": receipt["index"], "commit": receipt["commit"]}
    if document is not receipt and (document.get("cell", receipt["cell"]), document.get("head", head)) != (
        receipt["cell"],
        head,
    ):
        raise Corrupt("the answer names another cell or commit than its receipt: it has been altered")
    return {"ok": True, **{name: receipt[name] for name in SIGNED}, "key_checked": public_key is not None}
