import asyncio
import errno
import http.client
import socket
import subprocess
import urllib.error

import httpx
import psycopg
import pytest
import redis

from loops.runner.lost_contact import may_be_on_its_way


def status_error(status):
    request = httpx.Request("POST", "http://127.0.0.1/")
    return httpx.HTTPStatusError("", request=request, response=httpx.Response(status, request=request))


def hidden_cause():
    error = ValueError()
    error.__context__, error.__suppress_context__ = TimeoutError(), True
    return error


@pytest.mark.parametrize(
    "error",
    [
        httpx.ReadTimeout(""),
        httpx.ReadError(""),
        httpx.RemoteProtocolError(""),
        status_error(504),
        socket.timeout(),  # noqa: UP041
        OSError(errno.EHOSTUNREACH, "No route to host"),
        http.client.IncompleteRead(b""),
        urllib.error.URLError(TimeoutError()),
        redis.ConnectionError(),
        psycopg.OperationalError(),
        subprocess.TimeoutExpired("pay", 1),
        asyncio.CancelledError(),
        type("APIConnectionError", (Exception,), {})(),
        ExceptionGroup("", [ValueError(), ExceptionGroup("", [ConnectionResetError()])]),
        RuntimeError(BrokenPipeError()),
        hidden_cause(),
    ],
    ids=repr,
)
def test_a_timeout_or_lost_connection_is_found_among_the_causes(error):
    assert may_be_on_its_way(error)


@pytest.mark.parametrize(
    "error",
    [KeyError("timeout"), status_error(500), urllib.error.HTTPError("", 400, "", {}, None), FileNotFoundError(2, "")],
    ids=repr,
)
def test_an_error_with_an_answer_or_without_a_request_is_not(error):
    error.__context__ = error
    assert not may_be_on_its_way(error)
