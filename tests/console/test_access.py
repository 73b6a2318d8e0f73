"""Who may read and act: sign-ins, cross-site requests and TLS, against a real server and broker on loopback."""

import json
import socket
import ssl
import subprocess
import sys
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace

from outfall.console import serve_console
from outfall.console.feed import Feed
from outfall.console.signin import LIFETIME_S, SignIns, TooManyGuessesError
from outfall.errors import OutfallError
from outfall.site import Broker, load_site
from outfall_training.embedded import free_port
from tests.programs import need_program
from tests.rig import outfall, write_site

MAINTAIN = {"action": "maintain", "site": "works", "attempt": "1", "tag": "ph", "seconds": 60}


class Visitor:
    """Keeps its cookie, as a browser does."""

    def __init__(self, address, authority=None):
        self.place, self.cookie = urlsplit(address).netloc, ""
        self.context = authority and ssl.create_default_context(cafile=authority)

    def ask(self, path, body=None, **headers):
        tls = {"context": self.context} if self.context else {}
        connection = (HTTPSConnection if tls else HTTPConnection)(self.place, timeout=8, **tls)
        sent = {"Cookie": self.cookie.split(";")[0], "Content-Type": "application/json"}
        sent |= {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body), sent)
        response = connection.getresponse()
        response.text, self.cookie = response.read().decode(), response.headers.get("Set-Cookie", self.cookie)
        connection.close()
        return response

    def sign_in(self, name, password=None):
        return self.ask("/api/sign-in", {"name": name, "password": f"{name}-secret" if password is None else password})


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    certify = Path(__file__).parents[2] / "deploy/mosquitto/certify"
    subprocess.run([need_program("bash"), certify, "broker", "127.0.0.1"], cwd=folder, check=True, capture_output=True)
    return {"listen": "127.0.0.1", "certificate": (folder / "broker.crt", folder / "broker.key")}, folder / "ca.crt"


def test_on_loopback_anyone_reads_and_only_this_page_with_a_sign_in_acts(guarded):
    with serve_console([guarded.site_as("device")]) as address:
        visitor = Visitor(address)
        assert "default-src 'none'" in visitor.ask("/").headers["Content-Security-Policy"]
        assert json.loads(visitor.ask("/api/state").text)["sites"]
        assert [visitor.ask(path, Host="rebound.example").status for path in ("/", "/api/state")] == [400, 400]
        assert visitor.ask("/api/act", MAINTAIN).status == 401
        assert visitor.sign_in("anna", "").status == 400  # the console's own login must not stand in
        assert visitor.sign_in("anna").status == 200
        assert "HttpOnly" in visitor.cookie and "SameSite=Strict" in visitor.cookie and "secret" not in visitor.cookie
        assert visitor.ask("/api/act", MAINTAIN, Origin="http://127.0.0.1:1").status == 403
        assert visitor.ask("/api/act", MAINTAIN, Sec_Fetch_Site="same-site").status == 403
        assert visitor.ask("/api/act", MAINTAIN, Content_Type="text/plain").status == 415
        assert visitor.ask("/api/act", MAINTAIN | {"by": "somebody else"}).status == 400
        for query in "trends?site=works&span=-1", "past?site=works&from=then", "past?site=works&kind=odd":
            assert visitor.ask(f"/api/{query}").status == 400
        visitor.ask("/api/sign-out", {})
        assert visitor.ask("/api/act", MAINTAIN).status == 401
        assert not guarded.hear.bodies("maintain")
        assert "choose another" in outfall("console", guarded.path, "--port", urlsplit(address).port, ok=False).stderr


def test_a_form_that_is_sent_twice_is_one_request_to_the_device(guarded):
    with serve_console([guarded.site_as("display")]) as address:
        visitor, ids = Visitor(address), []
        visitor.sign_in("anna")
        for form in MAINTAIN, MAINTAIN, MAINTAIN | {"attempt": "2"}:
            heard, sending = len(guarded.hear.heard), Thread(target=visitor.ask, args=["/api/act", form])
            sending.start()
            ids.append(guarded.hear.expect("commands/maintain", since=heard, by="anna")["id"])
            guarded.hear.publish(f"outfall/works/replies/{ids[-1]}", {"id": ids[-1], "ok": True, "message": "Done"})
            sending.join()
    assert ids[0] == ids[1] != ids[2]


def test_on_the_network_nothing_is_read_without_tls_and_a_login_that_may_read_it(guarded, tls, capfd):
    guarded.hear.publish("outfall/works/status", {"state": "offline"}, retain=True).wait_for_publish()
    assert "TLS" in outfall("console", guarded.path, "--listen", "127.0.0.1", "--port", 0, ok=False).stderr
    options, authority = tls
    elsewhere = replace(guarded.site_as("device"), name="far", broker=Broker(f"mqtt://127.0.0.1:{free_port()}"))
    with (
        serve_console([guarded.site_as("device"), elsewhere], **options) as address,
        socket.create_connection(("127.0.0.1", urlsplit(address).port)),  # one that never shakes hands holds up nobody
    ):
        visitor = Visitor(address, authority)
        assert "works" not in visitor.ask("/api/state?site=works").text
        assert {visitor.ask(f"/api/{path}?site=works").status for path in ("trends", "past", "story", "results")} == {
            401
        }
        with pytest.raises(OSError):
            Visitor(address).ask("/api/state")
        assert "may not read works" in visitor.sign_in("gateway").text
        assert (
            visitor.ask("/api/sign-in", {"name": "reader", "password": "reader-secret"}, Origin=address[:-1]).status
            == 200
        )
        assert "Secure" in visitor.cookie
        state = json.loads(visitor.ask("/api/state").text)
        assert ([site["name"] for site in state["sites"]], state["hidden_sites"]) == (["works"], 1)
        assert visitor.ask("/api/trends?site=far").status == 404
    assert capfd.readouterr().err == ""


def test_on_the_network_a_broker_that_takes_any_password_lets_nobody_in(tmp_path, mosquitto, tls):
    options, authority = tls
    with serve_console([load_site(write_site(tmp_path / "site.toml", mosquitto.port))], **options) as address:
        assert "give the password" in Visitor(address, authority).sign_in("anna", "").text
        assert "takes any password" in Visitor(address, authority).sign_in("anna").text


def test_guessing_is_limited_and_a_sign_in_expires(guarded):
    clock = [0.0]
    sign_ins = SignIns({"works": Feed(guarded.site_as("device"), False)}, on_network=False, clock=lambda: clock[0])
    for _ in range(5):
        with pytest.raises(OutfallError, match="does not take"):
            sign_ins.sign_in("anna", "guess", "a stranger's phone")
    with pytest.raises(TooManyGuessesError, match="5 min"):
        sign_ins.sign_in("anna", "anna-secret", "a stranger's phone")
    token = sign_ins.sign_in("anna", "anna-secret", "her own phone")
    clock[0] = LIFETIME_S - 1
    assert sign_ins.operator(token) and sign_ins.sign_in("anna", "anna-secret", "a stranger's phone")
    clock[0] = LIFETIME_S
    assert sign_ins.operator(token) is None


def test_it_loads_nothing_of_the_training_stack():
    script = "import sys, outfall.console; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"outfall_training", "sklearn", "polars", "onnxruntime", "rich"} & set(loaded)
