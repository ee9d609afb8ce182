"""The second step of a sign-in, and who may add and remove passkeys."""

import io

import pytest
from django.contrib.sessions.middleware import SessionMiddleware
from django.core.management import CommandError, call_command
from django.test import Client

from loops.actions import accounts, passkeys
from loops.audit.models import Entry
from loops.audit.verify import verify
from loops.core.passkey_site import Site, site_of
from loops.models import SYSTEM, Passkey
from loops.testing._authenticator import PRESENT
from tests.actions.test_limits import at_once
from tests.support.engine import Engine
from tests.support.office import words
from tests.support.passkeys import give_passkey, new_device

STEP = "/login/passkey/"


def with_password(name, password=Engine.PASSWORD):
    browser = Client()
    browser.post("/login/", {"username": name, "password": password, "next": "/password/"})
    return browser


def is_signed_in(browser):
    return browser.get("/password/").status_code == 200


def options(browser, address=f"{STEP}challenge/"):
    return browser.post(address).json()["options"]


def with_passkey(name, device):
    browser = with_password(name)
    assert browser.post(STEP, {"passkey": device.sign(options(browser))}).url == "/password/"
    return browser


def add(browser, asked, device=None):
    form = {"action": "add_passkey", "passkey": (device or new_device()).create(asked), "name": "<b>laptop"}
    return words(browser.post("/password/", form, follow=True))


def remove(browser, address, device):
    return browser.post(address, {"action": "remove_passkey", "number": device.number}, follow=True)


@pytest.fixture
def fin(engine):
    yield engine.actor("fin", "approver")
    assert verify().problems == []


def test_a_password_alone_opens_nothing_once_there_is_a_passkey(engine, fin):
    device, others = give_passkey(fin), give_passkey(engine.actor("sam", "approver"))
    browser = with_password("fin")
    assert not is_signed_in(browser) and not Entry.objects.filter(kind="session.start")
    for wrong in (
        "",
        others.sign(options(browser)),
        new_device().create(options(browser) | {"rp": {"id": "localhost"}}),
    ):
        assert browser.post(STEP, {"passkey": wrong}).status_code == 422
    assert not is_signed_in(browser) and Entry.objects.filter(kind="session.fail").count() == 3
    signed = device.sign(options(browser))
    browser.post(STEP, {"passkey": signed})
    assert is_signed_in(browser) and Entry.objects.get(kind="session.start").said["passkey"] == int(device.number)
    replaying = with_password("fin")
    assert "used already" in words(replaying.post(STEP, {"passkey": signed})) and not is_signed_in(replaying)
    assert Client().post(STEP, {"passkey": signed}).url == "/login/"


def test_an_answer_that_is_sent_many_times_at_once_signs_in_once(fin):
    device, browsers = give_passkey(fin), [with_password("fin") for _ in range(4)]
    signed = device.sign(options(browsers[0]))
    statuses = at_once(lambda browser: browser.post(STEP, {"passkey": signed}).status_code, browsers)
    assert (sorted(statuses), sum(map(is_signed_in, browsers))) == ([302, 422, 422, 422], 1)


@pytest.mark.parametrize("meanwhile", ["reset", "deactivated", "slow"])
def test_a_sign_in_that_waits_for_its_passkey_can_lapse(engine, fin, meanwhile):
    device, browser = give_passkey(fin), with_password("fin")
    if meanwhile == "reset":
        accounts.reset_password(SYSTEM, fin.account, "set-by-an-admin")
        assert not is_signed_in(with_password("fin", "set-by-an-admin"))
    elif meanwhile == "deactivated":
        accounts.set_active(SYSTEM, fin.account, False)
    else:
        engine.pass_time(601)
    browser.post(STEP, {"passkey": device.sign(passkeys.ask_to_sign_in(fin.account))})
    assert not is_signed_in(browser)


def test_a_sign_in_that_is_under_way_does_not_outlive_a_change_of_passkeys(fin, monkeypatch):
    def before_the_next_response(change):
        """Make the change after the view has signed the browser in, and before the response leaves."""
        respond = SessionMiddleware.process_response

        def change_and_respond(*args):
            monkeypatch.setattr(SessionMiddleware, "process_response", respond)
            change()
            return respond(*args)

        monkeypatch.setattr(SessionMiddleware, "process_response", change_and_respond)

    devices = []
    before_the_next_response(lambda: devices.append(give_passkey(fin)))
    assert not is_signed_in(with_password("fin"))

    thief = with_password("fin")
    signed = devices[0].sign(options(thief))
    before_the_next_response(lambda: passkeys.remove(SYSTEM, fin.account, devices[0].number))
    thief.post(STEP, {"passkey": signed})
    assert not is_signed_in(thief)


def test_passkeys_change_only_after_a_fresh_sign_in(engine, fin):
    browser, elsewhere, device = with_password("fin"), with_password("fin"), new_device()
    unverified = new_device()
    unverified.flags = PRESENT
    assert "not verified" in add(browser, options(browser, "/password/challenge/"), unverified)
    assert "Your passkey is added" in add(browser, options(browser, "/password/challenge/"), device)
    assert is_signed_in(browser) and not is_signed_in(elsewhere)
    assert "added before" in add(browser, options(browser, "/password/challenge/"), device)
    passkey = Passkey.objects.get()
    device.number = passkey.pk
    assert Entry.objects.get(kind="passkey.add").said["public_key"] == passkey.public_key
    assert "&lt;b&gt;laptop" in browser.get("/password/").text

    engine.pass_time(540)
    asked = options(browser, "/password/challenge/")
    engine.pass_time(61)
    assert "sign in again first" in add(browser, asked)
    assert "sign in again first" in words(remove(browser, "/password/", device))
    assert "Removed passkey" in words(remove(with_passkey("fin", device), "/password/", device))
    assert is_signed_in(with_password("fin"))


def test_the_way_back_to_a_request_outlasts_a_new_sign_in_and_a_refusal(engine, fin):
    page, browser = "/password/?next=/approvals/op_1/", with_password("fin")
    engine.pass_time(601)
    assert f'name="next" value="{page}"' in browser.get(page).text  # The form of "Sign in again".
    browser = with_password("fin")
    assert f'action="{page}"' in browser.get(page).text
    assert browser.post(page, {"action": "add_passkey", "passkey": ""}).url == page
    made = new_device().create(options(browser, "/password/challenge/"))
    assert browser.post(page, {"action": "add_passkey", "passkey": made}).url == "/approvals/op_1/"


@pytest.mark.parametrize("elsewhere", ["https://example.com/", "//example.com/", "/\\example.com/", "logout"])
def test_the_way_back_is_only_ever_a_path_on_this_site(engine, fin, elsewhere):
    browser = with_password("fin")
    form = {"action": "add_passkey", "passkey": new_device().create(options(browser, "/password/challenge/"))}
    assert browser.post("/password/", form, query_params={"next": elsewhere}).url == "/password/"
    assert Passkey.objects.count() == 1


def test_an_admin_removes_a_lost_passkey_and_a_command_removes_the_last_admins(engine, fin):
    root = engine.actor("root", "admin")
    lost, roots = give_passkey(fin), give_passkey(root)
    on_the_lost_device, admin = with_passkey("fin", lost), with_passkey("root", roots)
    page = f"/accounts/{fin.account.pk}/"
    assert remove(on_the_lost_device, f"/accounts/{root.account.pk}/", roots).status_code == 403
    assert remove(admin, f"/accounts/{root.account.pk}/", roots).status_code == 403
    assert remove(admin, page, roots).status_code == 404
    assert "signed fin out" in words(remove(admin, page, lost))
    assert not is_signed_in(on_the_lost_device)
    assert "root removed a passkey of yours" in words(with_password("fin").get("/password/"))

    with pytest.raises(CommandError, match="no such passkey"):
        call_command("passkeys", "root", remove=lost.number)
    call_command("passkeys", "root", stdout=(out := io.StringIO()))
    assert out.getvalue().startswith(f"passkey {roots.number}: unnamed")
    call_command("passkeys", "root", remove="all", stdout=out)
    assert is_signed_in(with_password("root"))
    removals = Entry.objects.filter(kind="passkey.remove").order_by("number")
    logged = [(entry.actor, entry.said["public_key"]) for entry in removals]
    assert logged == list(
        zip(["root", ""], Passkey.objects.order_by("pk").values_list("public_key", flat=True), strict=True)
    )


def test_where_passkeys_are_required_a_password_leads_only_to_adding_one(engine, fin, settings):
    engine.actor("root", "admin")
    operator = engine.actor("operator").account
    from_before = with_password("fin")
    settings.REQUIRE_PASSKEYS = True
    assert not is_signed_in(from_before) and not is_signed_in(with_password("root"))
    promoted = with_password("operator")
    assert is_signed_in(promoted)
    accounts.set_access(SYSTEM, operator, ["approver"], [])
    assert not is_signed_in(promoted)

    browser, thief, device = with_password("fin"), with_password("fin"), new_device()
    assert "Add a passkey" in words(browser.get(STEP))
    second_key = new_device().create(options(thief))
    browser.post(STEP, {"passkey": device.create(options(browser))})
    thief.post(STEP, {"passkey": second_key})
    assert is_signed_in(browser) and not is_signed_in(thief)
    device.number = Passkey.objects.get().pk
    assert "must have a passkey" in words(remove(browser, "/password/", device))


def test_a_change_of_address_does_not_switch_the_passkey_off(fin, settings):
    give_passkey(fin)
    for url, problem in [
        ("https://new.example", "no passkey for new.example"),
        ("http://10.0.0.5", "only on localhost"),
    ]:
        settings.PUBLIC_URL = url
        browser = with_password("fin")
        assert problem in browser.post(f"{STEP}challenge/").json()["problem"] and not is_signed_in(browser)


@pytest.mark.parametrize(
    ("url", "site"),
    [
        ("http://127.0.0.1:8000", Site("localhost", "http://localhost:8000")),
        ("https://Desk.Example:443", Site("desk.example", "https://desk.example")),
        ("https://bücher.example:8443", Site("xn--bcher-kva.example", "https://xn--bcher-kva.example:8443")),
        ("http://desk.example", None),
        ("https://10.0.0.5", None),
    ],
)
def test_where_passkeys_work(url, site):
    assert site_of(url) == site
