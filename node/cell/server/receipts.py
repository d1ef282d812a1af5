"""Receipts: the store's signature on the commit that a write left a cell at."""

import json
import re
from collections.abc import Mapping
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from cell_model.errors import Corrupt, Invalid

DOMAIN = b"cell receipt 1\n"  # This prefix keeps a signature from passing for one on anything else.
SIGNED_FIELDS = ("cell", "commit", "index", "public_key", "tenant")

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _signed_bytes(receipt: Mapping[str, Any]) -> bytes:
    return DOMAIN + _encode([receipt[name] for name in SIGNED_FIELDS]).encode()


class Signer:
    def __init__(self, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.public_key = self._key.public_key().public_bytes_raw().hex()

    def receipt(self, tenant: str, cell: str, head: Mapping[str, Any] | None) -> dict[str, Any]:
        """Sign for a cell's head, which is None once the cell has been purged."""
        index, commit = (head["index"], head["commit"]) if head else (None, None)
        receipt = {"tenant": tenant, "cell": cell, "index": index, "commit": commit, "public_key": self.public_key}
        receipt["signature"] = self._key.sign(_signed_bytes(receipt)).hex()
        return receipt


def verify(document: Any, public_key: str | None) -> dict[str, Any]:
    """Check that a receipt, or the one in an answer, was signed with the key that the caller trusts.

    Anyone can sign a receipt with a key of their own, so the key that it names proves nothing by itself.
    """
    receipt = document.get("receipt", document) if isinstance(document, dict) else None
    if not isinstance(receipt, dict) or receipt.keys() != {*SIGNED_FIELDS, "signature"}:
        fields = ", ".join(SIGNED_FIELDS)
        raise Invalid(f"this is not a server's receipt, which has exactly the fields {fields} and signature")
    if public_key is None:
        raise Invalid(
            "there is no trusted key to check the receipt with. Give `--public-key HEX`, as `cell serve` prints it, "
            "or `--store` with the directory or database that signed it"
        )
    _check_signature(receipt, public_key.strip().lower())
    if document is not receipt:
        _check_agrees(document, receipt)
        if isinstance(view := document.get("view"), dict):  # The answer to an event that faulted has one.
            _check_agrees(view, receipt)
    return {"ok": True, **{name: receipt[name] for name in SIGNED_FIELDS}, "key_checked": True}


def _check_signature(receipt: Mapping[str, Any], public_key: str) -> None:
    if not re.fullmatch("[0-9a-f]{64}", public_key):
        raise Invalid("a public key is 64 hex digits, as `cell serve` prints it")
    if receipt["public_key"] != public_key:
        raise Corrupt(
            "the receipt does not name the expected public key: it is another store's, or has been altered. "
            "`--public-key` gives the key to expect"
        )
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
        key.verify(bytes.fromhex(receipt["signature"]), _signed_bytes(receipt))
    except (InvalidSignature, TypeError, ValueError):
        raise Corrupt("the receipt's signature does not match its content: it has been altered") from None


def _check_agrees(answer: Mapping[str, Any], receipt: Mapping[str, Any]) -> None:
    signed = {"cell": receipt["cell"], "head": {"index": receipt["index"], "commit": receipt["commit"]}}
    if any(answer.get(name, value) != value for name, value in signed.items()):
        raise Corrupt("the answer names another cell or commit than its receipt: it has been altered")
