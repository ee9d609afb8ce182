"""Recording in the installed program."""

import httpx
import pytest

from tests.ingest.support import as_request, parcel_trace
from tests.support.product import Product, eventually

pytestmark = pytest.mark.slow


def test_an_acknowledged_span_survives_a_kill(tmp_path):
    with Product(tmp_path) as product:
        product.write_agents('from loops import ExternalAgent\ndesk = ExternalAgent("desk")')
        product.add_user("dana", "operator")
        with product.api("dana") as api:
            product.serve("--no-worker")
            sent = as_request(parcel_trace("s").spans)
            httpx.post(f"{product.url}/v1/traces", json=sent, headers=api.headers, trust_env=False).raise_for_status()
            assert api.get("/tasks").json()["items"] == []
            product.kill()
            product.serve()
            [task] = eventually(lambda: api.get("/tasks", params={"reference": "s"}).json()["items"])
            assert "At the depot." in api.get(f"/tasks/{task['id']}").text
