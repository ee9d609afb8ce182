import re

from tests.support.pages import assert_accessible


def test_every_route_of_the_document_is_on_the_page_and_every_link_leads_somewhere(engine):
    client = engine.client("auditor")
    text, document = client.get("/api/").text, client.get("/api/v1/openapi.json").json()
    anchors = set(re.findall(r' id="([^"]+)"', text))
    assert {route["operationId"] for methods in document["paths"].values() for route in methods.values()} <= anchors
    assert {"Task", "Call", "Operation"} <= set(re.findall(r'href="#([^"]+)"', text)) <= anchors
    assert "Idempotency-Key" in text and not re.search(r'(src|href)="(https?:)?//', text)


def test_it_reads_well_on_a_phone(live_server, engine, sign_in):
    page = sign_in(live_server.url, engine.actor("developer").name, viewport={"width": 390, "height": 800})
    page.goto("/api/")
    assert """--json '{"agent": "...", "prompt": "..."}'""" in page.locator("pre").first.inner_text()
    assert_accessible(page)
