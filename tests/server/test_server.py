import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path
from django.utils import timezone
from django.views.decorators.csrf import csrf_exempt
from ninja import NinjaAPI

from console import urls
from console.api.auth import BearerToken
from console.api.replies import reply
from console.api.waiting import Wait, hold
from console.live import topics
from console.live.watcher import watcher
from console.server import routes, threads
from console.server.protocol import send_response
from loops.actions import access, accounts, switch
from loops.models import SYSTEM, Task, Token
from tests.support.product import eventually
from tests.support.provider import answer

pytestmark = pytest.mark.urls(__name__)
api = NinjaAPI(auth=BearerToken(), urls_namespace="waiting")
go_on, stream_ended = threading.Event(), threading.Event()


@api.post("/{task_id}")
def ended(request, task_id: str, wait: Wait = 0):
    def status():
        return reply({"status": access.find_task(request.auth, task_id).status})

    return hold(
        request, task_id, wait, until=Task.objects.filter(pk=task_id).exclude(ended_at=None).exists, answer=status
    )


@csrf_exempt
def echo(request):
    files = {name: file.size for name, file in request.FILES.items()}
    return JsonResponse({"scheme": request.scheme, "client": request.META["REMOTE_ADDR"], "files": files})


def download(request):
    def pieces():
        yield "first\n"
        go_on.wait(60)
        yield "second\n"

    return StreamingHttpResponse(pieces())


def endless(request):
    async def pieces():
        try:
            yield "first\n"
            await asyncio.Event().wait()
        finally:
            stream_ended.set()

    return StreamingHttpResponse(pieces())


urlpatterns = [
    *urls.urlpatterns,
    path("ended", api.urls),
    *(path(view.__name__, view) for view in (echo, download, endless)),
]


@pytest.fixture
def http(live_server):
    options = {"trust_env": False, "timeout": 60, "limits": httpx.Limits(max_connections=None)}
    with httpx.Client(base_url=live_server.url, **options) as client:
        yield client


@pytest.fixture
def ask(engine, bank, http):
    token = accounts.issue_token(SYSTEM, engine.actor("operator").account, may_decide=False)
    return lambda task, wait: http.post(f"/ended{task.pk}?wait={wait}", headers={"Authorization": f"Bearer {token}"})


def listeners(task):
    return len(watcher._listeners.get(task.pk, ()))


def test_more_callers_wait_than_there_are_threads_and_all_hear(engine, http, ask):
    task, many = engine.start(answer("Done.")), 2 * threads.PAGES.threads
    with ThreadPoolExecutor(many) as callers:
        held = [callers.submit(ask, task, 60) for _ in range(many)]
        eventually(lambda: listeners(task) == many)
        assert http.get("/healthz").status_code == 200
        engine.work()
        assert [each.result().json() for each in held] == [{"status": "completed"}] * many
    assert held[0].result().headers["Cache-Control"] == "no-store"
    assert listeners(task) == 0


def test_a_wait_runs_out_and_has_limits(engine, ask):
    task = engine.start()
    assert ask(task, 0.1).json() == {"status": "queued"}
    assert [ask(task, wait).status_code for wait in (-1, 301, "nan")] == [422] * 3


def test_a_token_that_is_revoked_during_the_wait_hears_nothing(engine, ask):
    task = engine.start(answer("Done."))
    with ThreadPoolExecutor() as caller:
        held = caller.submit(ask, task, 60)
        eventually(lambda: listeners(task))
        Token.objects.update(revoked_at=timezone.now())
        engine.work()
        assert held.result().status_code == 401


def test_a_stopping_server_answers_those_who_wait(engine, ask, live_server):
    task = engine.start()
    with ThreadPoolExecutor() as caller:
        held = caller.submit(ask, task, 300)
        eventually(lambda: listeners(task))
        live_server.stop()
        assert held.result().json() == {"status": "queued"}


def test_a_listener_hears_only_its_own_topics(engine, bank, live_server):
    task = engine.start()

    async def listen():
        with watcher.listen(task.pk) as own, watcher.listen(*topics.SHARED) as shared:
            assert await own.changed(60)
            while None in shared.seen.values():
                await shared.changed(60)
            before = dict(shared.seen)
            await threads.in_thread(switch.set_paused, SYSTEM, True)
            while shared.seen[topics.SYSTEM] == before[topics.SYSTEM]:
                assert await shared.changed(60)
            assert shared.seen[topics.OPERATIONS] == before[topics.OPERATIONS]
            assert not await own.changed(0.1)

    with ThreadPoolExecutor() as other:  # Playwright may have a loop in this thread.
        other.submit(asyncio.run, listen()).result()


def test_a_download_is_sent_as_it_is_made(http):
    go_on.clear()
    with http.stream("GET", "/download") as response:
        lines = response.iter_lines()
        assert next(lines) == "first"
        go_on.set()
        assert list(lines) == ["second"]


def test_a_stream_ends_when_its_client_goes(http):
    stream_ended.clear()
    with http.stream("GET", "/endless") as response:
        assert next(response.iter_lines()) == "first"
    assert stream_ended.wait(60)


def test_a_chunked_body_is_read_and_capped(http, settings):
    settings.REQUEST_BYTES = 1000

    def upload(size, chunked):
        form = http.build_request("POST", "/echo", files={"file": b"x" * size})
        content = iter([form.read()]) if chunked else form.read()
        return http.post("/echo", content=content, headers={"Content-Type": form.headers["Content-Type"]})

    for chunked in (True, False):
        assert upload(500, chunked).json()["files"] == {"file": 500}
        refused = upload(2_000_000, chunked)
        assert (refused.status_code, "the limit is 1,000" in refused.text) == (413, True)


@pytest.mark.parametrize(("trusted", "believed"), [("", False), ("192.0.2.1", False), ("127.0.0.1", True), ("*", True)])
def test_only_a_trusted_proxy_is_believed(http, settings, trusted, believed):
    settings.TRUSTED_PROXY = trusted
    seen = http.get("/echo", headers={"X-Forwarded-For": "192.0.2.7, 192.0.2.8", "X-Forwarded-Proto": "https"}).json()
    assert (seen["scheme"], seen["client"]) == (("https", "192.0.2.8") if believed else ("http", "127.0.0.1"))


def test_a_plain_asgi_route_has_the_same_guards(http, settings, request):
    async def app(scope, receive, send):
        while (await receive())["more_body"]:
            pass
        await send_response(send, HttpResponse(json.dumps(scope["path_params"])))

    routes.ROUTES.append(path("plain/<name>", app))
    request.addfinalizer(routes.ROUTES.pop)
    settings.REQUEST_BYTES = 10
    assert http.post("/plain/shop", content=b"small").json() == {"name": "shop"}
    assert http.post("/plain/shop", content=iter([b"much too large"])).status_code == 413
    assert http.post("/plain/shop", headers={"Host": "other.example.com"}).status_code == 400
    settings.SECURE_SSL_REDIRECT = True
    assert http.post("/plain/shop").status_code == 301
