"""The link of `cell serve --open`. The console's tests follow it in a browser."""

import asyncio
from types import SimpleNamespace

import pytest

from cell.server import invitation, keys
from cell.server.refusals import Unauthenticated
from cell_model.errors import Invalid


@pytest.mark.parametrize(("seconds", "is_open"), [(599, True), (600, False)])
def test_a_link_gives_a_key_of_twelve_hours_for_ten_minutes(monkeypatch, seconds, is_open):
    asked, clock = [], SimpleNamespace(monotonic=lambda: 1000)

    async def ask(command):
        asked.append(command)

    monkeypatch.setattr(invitation, "time", clock)
    offer = invitation.Invitation()
    clock.monotonic = lambda: 1000 + seconds
    accepting = offer.accept(offer.link("").rpartition("/")[2], SimpleNamespace(ask=ask))
    if is_open:
        key = asyncio.run(accepting)
        assert [(made.id, made.key_role, made.seconds) for made in asked] == [(keys.id_of(key), "admin", 12 * 3600)]
    else:
        with pytest.raises(Unauthenticated, match="has expired"):
            asyncio.run(accepting)
        assert asked == []


def test_a_link_is_only_for_a_server_on_loopback():
    for address in ("127.0.0.1", "127.0.0.2", "::1"):
        invitation.require_loopback(address)
    for address in ("0.0.0.0", "::", "192.0.2.1", "2001:db8::1"):  # Nothing is bound or contacted.
        with pytest.raises(Invalid, match="--open is for a server on this machine alone"):
            invitation.require_loopback(address)
