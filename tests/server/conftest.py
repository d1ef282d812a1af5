import datetime
import ipaddress
import json
import os
import threading
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

import httpx
import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from websockets.sync.client import connect

from cell.client.connecting import open_session
from cell.server import keys
from cell_engine.commands.access import CreateKey
from cell_engine.commands.tenants import AllowActs
from support import Shell

ADAPTERS = """
import cell

@cell.adapter("owners")
def owners(effect):
    return f"{effect.tenant} reached it"
"""

EXTENSION = '''
from cell.server import Field, Signed

def register(api):
    @api.route("POST", "/tallies/{name}", role="submitter", body={"by": Field(int, 1), "allow": Field(list[str], [])})
    def count(call):
        """Add to a tally."""
        if call.body["by"] == 13:
            raise ValueError("a payload that must not be shown")
        tally = call.node.create("~mem + event", name=f"tally {call.path['name']}", allow=call.body["allow"])
        view = tally.submit(call.body["by"])
        return Signed({"total": view.state, "tenant": call.tenant}, view.cell, view.head)
'''

TENANTS = (f"tenant-{number}" for number in count())


class User:
    """One credential, and a client of the HTTP API."""

    def __init__(self, served, tenant, key):
        self.served, self.tenant, self.key = served, tenant, key
        self.headers = {"authorization": f"Bearer {key}"} if key else {}

    def send(self, method, path, headers=None, **options):
        url = f"{self.served.url}/api/v1{path}"
        return self.served.http.request(method, url, headers=self.headers | (headers or {}), **options)

    def answer(self, method, path, **options):
        response = self.send(method, path, **options)
        assert response.status_code == 200, response.text
        return response.json()

    def get(self, path, **query):
        return self.answer("GET", path, params=query)

    def post(self, path, **body):
        return self.answer("POST", path, json=body)

    def refused(self, method, path, **body):
        response = self.send(method, path, json=body or None)
        return response.status_code, response.json().get("code")

    def stream(self, query="", header=True, **options):
        url = f"{self.served.url.replace('http', 'ws', 1)}/api/v1/ws?{query}"
        return connect(url, additional_headers=self.headers if header else {}, proxy=None, **options)


class Served:
    """`cell serve`, and its owner."""

    def __init__(self, shell, *options, port=0, **process):
        self.shell, self.log = shell, shell.directory / f"log-{os.urandom(4).hex()}"
        with self.log.open("w") as log:
            self.process = shell.start("serve", "--port", port, *options, stderr=log, **process)
        self.url, self.public_key = json.loads(self.process.stdout.readline() or self.log.read_text()).values()
        self.http = httpx.Client(trust_env=False, timeout=60, verify=False, limits=httpx.Limits())

    def own(self, command, tenant):
        """What `cell key` and `cell tenant` do, without the time that a new process takes."""
        session = open_session(self.shell.store, tenant)
        with closing(session.link):
            return session.link.call(session.request(command))

    def user(self, tenant=None, role="admin", acts=(), seconds=None):
        tenant, key = tenant or next(TENANTS), keys.mint()
        self.own(CreateKey(keys.id_of(key), keys.hash_of(key), role, seconds), tenant)
        if acts:
            self.own(AllowActs([*acts]), tenant)
        return self.bearing(key, tenant)

    def bearing(self, token, tenant=None):
        return User(self, tenant, token)


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """One server for all the tests that can share it, each in tenants of its own."""
    shell = Shell(tmp_path_factory.mktemp("served"))
    (shell.directory / "tally-1.dist-info").mkdir()
    shell.write("tally-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tally\nVersion: 1\n")
    shell.write("tally-1.dist-info/entry_points.txt", "[cell.server]\ntally = tally:register\nlacking = lacking:go\n")
    shell.write("tally.py", EXTENSION)
    shell.write("lacking.py", "import a_package_that_is_not_installed")
    shell.environment["PYTHONPATH"] = str(shell.directory)
    server = Served(shell, shell.write("adapters.py", ADAPTERS), "--max-stall", 0.5)
    with server.http:
        yield server
    shell.stop_children()


@pytest.fixture
def user(served):
    return served.user(acts=["host"])


@pytest.fixture
def serve(sh):
    """Start a server of the test's own, on the store of `sh`."""
    with ExitStack() as clients:

        def start(*options, **place):
            server = Served(sh, *options, **place)
            clients.enter_context(server.http)
            return server

        yield start


@pytest.fixture
def issuer():
    """An OpenID issuer on loopback, and its private key."""
    key = ec.generate_private_key(ec.SECP256R1())
    public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "one"}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            documents = {"/.well-known/openid-configuration": {"jwks_uri": f"{url}/keys"}, "/keys": {"keys": [public]}}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(documents[self.path]).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield url, key
        server.shutdown()


@pytest.fixture
def https(sh):
    """The options that make a server use a self-signed certificate, which is in the file `chain`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=cell"), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).add_extension(address, False)
    pem = serialization.Encoding.PEM
    sh.write("chain", draft.sign(key, hashes.SHA256()).public_bytes(pem))
    sh.write("key", key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return "--certificate", "chain", "--private-key", "key"
