"""One person's day with a passkey, in Chromium with its virtual authenticator."""

import json
from urllib.parse import parse_qsl

from loops import Approvers
from loops.actions import decisions
from loops.audit.verify import verify
from loops.models import Passkey
from loops.models.review import Review
from tests.support.bank import Bank
from tests.support.browser import forget_sign_in
from tests.support.office import ask, decide, member, now
from tests.support.pages import assert_accessible

DEVICE = {"protocol": "ctap2", "transport": "internal", "hasResidentKey": True, "hasUserVerification": True}


def press(page, name, role="button"):
    """It waits for the next page to load, because a passkey's button needs the page's script."""
    with page.expect_navigation():
        page.get_by_role(role, name=name).click()


def enter_password(page, name, password):
    page.fill("[name=username]", name)
    page.fill("[name=password]", password)
    press(page, "Sign in")


def held_back(page, operation):
    """Have the device sign this request's approval, and return the form without letting it reach the server."""
    page.goto(f"/approvals/{operation.pk}/")
    page.route("**/approve/*", lambda route: route.fulfill(body="Held."), times=1)
    with page.expect_request("**/approve/*") as sent:
        press(page, "with passkey")
    return dict(parse_qsl(sent.value.post_data))


def send(page, operation, form):
    """Send a form as the approval of this request as it is now, and return the status of the answer."""
    page.goto("/password/")
    fields = form | {"digest": now(operation).digest, "seen": Review(operation).seen}
    fields["csrfmiddlewaretoken"] = page.locator("[name=csrfmiddlewaretoken]").first.input_value()
    post = "([url, fields]) => fetch(url, {method: 'POST', body: new URLSearchParams(fields)}).then((r) => r.status)"
    return page.evaluate(post, [f"/approvals/{operation.pk}/approve/", fields])


def test_a_passkey_is_added_signs_in_and_signs_only_what_it_was_asked_to(engine, live_server, sign_in, settings):
    settings.PUBLIC_URL = url = f"http://localhost:{live_server.port}"
    bank = Bank()
    bank.approvals = lambda _: Approvers(passkey=True)
    engine.serve(*bank.tools)
    member(engine, "fin")
    sam = member(engine, "sam")
    first, second, third = ask(engine), ask(engine), ask(engine)
    page = sign_in(url, "sam", engine.PASSWORD)
    devtools = page.context.new_cdp_session(page)
    devtools.send("WebAuthn.enable")
    device = devtools.send("WebAuthn.addVirtualAuthenticator", {"options": DEVICE | {"isUserVerified": True}})

    page.goto("/password/")
    press(page, "Add passkey")
    sams = held_back(page, first)
    forget_sign_in(page)
    page.goto(f"/approvals/{first.pk}/")
    enter_password(page, "fin", engine.PASSWORD)
    press(page, "add a passkey", role="link")
    press(page, "Add passkey")
    assert page.url == f"{url}/approvals/{first.pk}/"
    page.goto("/password/")
    assert_accessible(page)
    page.get_by_role("button", name="Add passkey").click()
    assert "already has a passkey" in page.get_by_role("alert").inner_text()

    forget_sign_in(page)
    page.goto(f"{live_server.url}/login/")
    enter_password(page, "fin", engine.PASSWORD)
    page.get_by_role("button", name="Use passkey").click()
    assert f"work only at {url}" in page.get_by_role("alert").inner_text()
    page.goto(f"/approvals/{first.pk}/")
    enter_password(page, "fin", engine.PASSWORD)
    assert_accessible(page)
    press(page, "Use passkey")
    assert page.url == f"{url}/approvals/{first.pk}/"

    signed = held_back(page, first)
    assert [send(page, first, sams), send(page, second, signed)] == [422, 422]  # Another account, and another request.
    decide(decisions.edit, sam, first, json.dumps(json.loads(first.arguments) | {"amount": 9}))
    assert send(page, first, signed) == 422  # An earlier revision.
    signed = held_back(page, first)
    engine.pass_time(301)
    assert send(page, first, signed) == 422  # Expired.
    devtools.send("WebAuthn.setResponseOverrideBits", device | {"isBadUV": True})
    assert send(page, first, held_back(page, first)) == 422  # No user verification.
    devtools.send("WebAuthn.setResponseOverrideBits", device)
    signed = held_back(page, first)
    assert (send(page, first, signed), now(first).state) == (200, "approved")
    decide(decisions.withdraw, engine.actor("fin"), first)
    assert send(page, first, signed) == 422  # Replayed.
    assert [now(each).approvals() for each in (first, second)] == [[], []]

    page.goto(f"/approvals/{second.pk}/")
    press(page, "with passkey")
    page.goto(f"/tasks/{third.task_id}/")
    press(page, "with passkey")
    engine.work()
    assert [now(each).state for each in (first, second, third)] == ["pending", "succeeded", "succeeded"]
    assert Passkey.objects.get(account__username="fin").sign_count > 0
    assert verify().problems == []


def test_a_new_tokens_secret_is_in_view(engine, live_server, sign_in):
    account = member(engine, "fin").account
    engine.actor("admin")
    page = sign_in(live_server.url, "admin", engine.PASSWORD, viewport={"width": 900, "height": 600})
    page.goto(f"/accounts/{account.pk}/?token#tokens")
    page.fill("[name=name]", "helpdesk")
    press(page, "Issue token")
    assert 0 < page.locator("#secret").bounding_box()["y"] < 580
