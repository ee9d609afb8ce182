import datetime
import ipaddress
import itertools
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from loops.providers import connections, limit, send, shapes
from loops.providers.limit import Cancellation
from loops.providers.scripted import answer
from tests.providers.loopback import KEY, Server, chunked, data, delta, fragment, until_hung_up, whole

HELLO = whole(answer("Hello"))


def post(model, body=b"{}", seconds=20):
    return send(model, body, seconds=seconds, cancelled=Cancellation()).outcome


def drip(start, piece):
    def reply(handler):
        handler.wfile.write(start)
        while True:
            handler.wfile.write(piece)
            time.sleep(0.02)

    return reply


def hold_the_clock(monkeypatch, until):
    """No time counts against a request until the condition holds, so a slow machine cannot use it up beforehand."""
    held = time.monotonic()
    monkeypatch.setattr(limit, "time", SimpleNamespace(monotonic=lambda: time.monotonic() if until() else held))


STALLS = {
    "silence": until_hung_up,
    "endless headers": drip(b"HTTP/1.1 200 -\r\nX: ", b"x"),
    "blank lines": drip(b"HTTP/1.1 200 -\r\n\r\n", b"\n"),
    "comments": drip(b"HTTP/1.1 200 -\r\n\r\n", b": keep-alive\n\n"),
}


@pytest.mark.parametrize("stall", STALLS.values(), ids=STALLS)
def test_the_wall_clock_bounds_a_request(server, stall, monkeypatch):
    hold_the_clock(monkeypatch, until=lambda: server.seen and not server.replies)
    failure = server.exchange(stall, timeout=0.2, stream=True).outcome
    assert (failure.stop_reason, failure.possibly_billed) == (None, True)
    assert "within 0.2 seconds" in failure.message


@pytest.mark.parametrize("stall", STALLS.values(), ids=STALLS)
def test_cancelling_closes_the_connection(server, stall):
    cancelled, hung_up = Cancellation(), threading.Event()

    def reply(handler):
        threading.Timer(0.05, cancelled.set).start()
        try:
            stall(handler)
        finally:
            hung_up.set()

    assert "cancelled" in server.exchange(reply, cancelled=cancelled).outcome.message
    assert hung_up.wait(60)


@pytest.mark.parametrize("scheme, billed", [("http", True), ("https", False)], ids=["upload", "handshake"])
def test_a_server_that_never_reads_is_given_up(server, scheme, billed, monkeypatch):
    def wait_for_bytes(deaf):
        connection, _ = deaf.accept()
        connection.recv(1, socket.MSG_PEEK)
        return connection

    with socket.create_server(("127.0.0.1", 0)) as deaf, ThreadPoolExecutor(1) as pool:
        deaf.settimeout(60)
        reached = pool.submit(wait_for_bytes, deaf)
        hold_the_clock(monkeypatch, until=reached.done)
        model = server.model(base_url=f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}")
        failure = post(model, b" " * 2**25, seconds=0.4)
    reached.result().close()
    assert ("within 0.4" in failure.message, failure.possibly_billed) == (True, billed)


def test_a_hanging_name_lookup_is_left_behind(server, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: release.wait(20) and [])
    failure = post(server.model(base_url=f"{server.url}/unused"), seconds=0.1)
    release.set()
    assert ("within 0.1" in failure.message, failure.possibly_billed) == (True, False)


def test_a_refused_connection_may_be_retried_and_cost_nothing(server):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        failure = post(server.model(base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}"))
    assert (failure.stop_reason, failure.possibly_billed, "refused" in failure.message) == (None, False, True)


def test_nothing_is_sent_without_time_or_after_a_cancel(server):
    cancelled = Cancellation()
    cancelled.set()
    assert not server.exchange(HELLO, cancelled=cancelled).outcome.possibly_billed
    assert not server.exchange(HELLO, seconds=-1).outcome.possibly_billed
    assert server.seen == []


FLOODS = {
    "body": ({}, b"x" * 4096),
    "line": ({"stream": True}, b"data: " * 700),
    "event": ({"stream": True}, b"data: x\n" * 500),
    "text": ({"stream": True}, delta(content="x" * 4000)),
    "calls": ({"stream": True}, fragment(0, "{}", "a", "x")),
    "draft": ({"stream": True, "api": "responses"}, data({"type": "response.output_text.delta", "delta": "x" * 4000})),
}


@pytest.mark.parametrize("options, piece", FLOODS.values(), ids=FLOODS)
def test_what_is_buffered_is_bounded(server, monkeypatch, options, piece):
    monkeypatch.setattr(shapes, "MAX_REPLY_BYTES", 2**17)
    assert "is larger than" in server.exchange(chunked(itertools.repeat(piece)), **options).outcome.message


def test_an_error_is_classified_without_reading_all_of_it(server):
    endless = drip(b"HTTP/1.1 401 -\r\n\r\n", b"x" * 2**16)
    assert server.exchange(endless).outcome.stop_reason == "provider_auth"


def test_a_redirect_is_not_followed(server):
    failure = server.exchange(whole(b"", 307, Location=f"{server.url}/elsewhere")).outcome
    assert (failure.stop_reason, len(server.seen)) == ("provider_rejected", 1)


def test_the_key_is_read_at_each_send(server, monkeypatch):
    server.exchange(HELLO)
    monkeypatch.setenv("TEST_PROVIDER_KEY", " rotated\r\n")
    server.exchange(HELLO)
    server.exchange(HELLO, profile="generic", api_key_env=None)
    assert [seen.headers.get("Authorization") for seen in server.seen] == [f"Bearer {KEY}", "Bearer rotated", None]


@pytest.mark.parametrize("value", ["", "secret\nX-Other: 1", "“secret”"])
def test_an_unusable_key_is_never_sent_or_shown(server, monkeypatch, value):
    monkeypatch.setenv("TEST_PROVIDER_KEY", value)
    failure = server.exchange(HELLO).outcome
    assert (failure.stop_reason, server.seen) == ("provider_auth", [])
    assert "TEST_PROVIDER_KEY" in failure.message
    assert "secret" not in failure.message


def test_connections_are_reused_but_not_after_a_stream(server):
    for stream in (False, False, True, True):
        assert server.exchange(HELLO, stream=stream).outcome.text == "Hello"
    first, second, third, fourth = (seen.connection for seen in server.seen)
    assert first == second
    assert third != fourth


def test_an_idle_connection_that_the_server_closed_is_replaced(server):
    closed = threading.Event()

    def answer_and_close(handler):
        HELLO(handler)
        handler.connection.shutdown(socket.SHUT_RDWR)
        closed.set()

    server.exchange(answer_and_close)
    assert closed.wait(60)
    assert server.exchange(HELLO).outcome.text == "Hello"


def test_256_requests_wait_side_by_side(server):
    everyone = threading.Barrier(256, timeout=90)

    def echo(handler):
        everyone.wait()
        whole(answer(str(handler.body)))(handler)

    server.replies += [echo] * 256
    with ThreadPoolExecutor(256) as pool:
        texts = list(pool.map(lambda n: post(server.model(), b"%d" % n, seconds=100).text, range(256)))
    assert texts == [str(n) for n in range(256)]


def test_a_proxy_is_used_except_for_loopback(server, monkeypatch):
    monkeypatch.setattr(connections.urllib.request, "getproxies", lambda: {"http": server.url})
    monkeypatch.setattr(connections.urllib.request, "proxy_bypass", lambda _: False)
    server.exchange(HELLO, base_url="http://model.invalid/v1")
    server.exchange(HELLO, base_url=f"{server.url}/direct")
    paths = [seen.path for seen in server.seen]
    assert paths == ["http://model.invalid/v1/chat/completions", "/direct/chat/completions"]


@pytest.fixture
def certificate(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    path = tmp_path / "server.pem"
    path.write_bytes(
        builder.add_extension(address, critical=False).sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    connections._ssl_context.cache_clear()
    yield path
    connections._ssl_context.cache_clear()


def test_tls_is_verified_and_survives_a_slow_reply(server, certificate, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with Server(context) as secure:
        assert "CERTIFICATE_VERIFY_FAILED" in post(secure.model(stream=True)).message
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        connections._ssl_context.cache_clear()
        secure.replies += [lambda handler: time.sleep(0.3) or HELLO(handler), HELLO]
        assert [post(secure.model(), b"{}" + b" " * 2**22).text for _ in range(2)] == ["Hello", "Hello"]
        assert len({seen.connection for seen in secure.seen}) == 1
        other_name = secure.model(base_url=secure.url.replace("127.0.0.1", "localhost"))
        assert "mismatch" in post(other_name).message
