import base64
import json
from urllib.parse import quote

import pytest

from cell_agent.secrets import Secrets

KEY = 'dummy/key+"0123456789"abcdef'


@pytest.fixture
def secrets(monkeypatch):
    monkeypatch.setenv("DUMMY_KEY", KEY)
    monkeypatch.setenv("SHORT", "no")
    return Secrets(["DUMMY_KEY", "SHORT", "NOT_SET"])


def test_only_named_secrets_are_given(secrets):
    assert [secrets.get(name) for name in ("DUMMY_KEY", "NOT_SET", "PATH")] == [KEY, None, None]
    assert KEY not in repr(vars(secrets))


def test_every_text_and_key_is_scrubbed(secrets):
    value = {KEY: [f"a{KEY}b", {"n": 1.5, "t": True, "none": None}]}
    assert secrets.scrub(value) == {"[secret]": ["a[secret]b", {"n": 1.5, "t": True, "none": None}]}


def test_common_encodings_are_scrubbed(secrets):
    for form in (json.dumps(KEY)[1:-1], quote(KEY, safe=""), KEY.encode().hex()):
        assert secrets.scrub(f"<{form}>") == "<[secret]>"
    for before in ("", "a", "me", "user:"):
        encoded = base64.b64encode(f"{before}{KEY}\n".encode()).decode()
        assert len(secrets.scrub(encoded).replace("[secret]", "")) <= 12


def test_no_cut_leaves_half_a_secret(secrets):
    text = f"....{KEY}{'.' * 40}{KEY}...."
    for cut in range(len(text)):
        for clipped in (secrets.clip(text, cut), secrets.clip(text, 0, cut)):
            assert set(clipped.replace("[secret]", "").replace("\n[cut: too long]\n", "")) <= {"."}
