"""The real program, against a provider on loopback."""

import sqlite3
from contextlib import closing

import httpx
import pytest

from loops.testing._authenticator import Authenticator
from tests.sso.identity_provider import IdentityProvider
from tests.support.pages import assert_accessible
from tests.support.product import Product

pytestmark = pytest.mark.slow

GROUPS = "Support=operator,approver; cn=Billing staff,ou=groups = approver, team:billing, group:finance; IT=admin"


class Site:
    def __init__(self, product, provider):
        self.product, self.provider = product, provider
        settings = {"ISSUER": provider.url, "CLIENT_ID": provider.CLIENT_ID, "CLIENT_SECRET": provider.SECRET}
        product.env.update(
            {f"COUNTERSIGN_SSO_{name}": value for name, value in (settings | {"GROUPS": GROUPS}).items()}
        )

    def visitor(self):
        return httpx.Client(base_url=self.product.url, follow_redirects=True, trust_env=False, timeout=60)

    def sign_on(self, name, groups=("Support",), path="/sso/", **more):
        """The visitor, and the page that they end on."""
        self.provider.expect(**{"sub": f"id-{name}", "preferred_username": name, "groups": groups, **more})
        visitor = self.visitor()
        return visitor, visitor.get(path)

    def by_password(self, name):
        visitor = self.visitor()
        visitor.get("/login/")
        form = {"username": name, "password": Product.PASSWORD, "csrfmiddlewaretoken": visitor.cookies["csrftoken"]}
        visitor.post("/login/", data=form)
        return visitor

    def sql(self, query, *values):
        with closing(sqlite3.connect(self.product.folder / "data" / "countersign.sqlite3")) as database, database:
            return database.execute(query, values).fetchall()

    def access(self, name):
        return self.sql("SELECT roles, teams FROM loops_account WHERE username = ?", name)


def is_signed_in(visitor):
    return visitor.get("/api/").url.path == "/api/"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with (
        Product(tmp_path_factory.mktemp("sso")) as product,
        IdentityProvider(f"{product.url}/sso/callback/") as provider,
    ):
        product.add_user("local", "admin")  # Before sign-on is set up, as on a console already in use.
        site = Site(product, provider)
        product.serve()
        yield site


def test_a_browser_signs_on_and_arrives_where_it_was_going(site, chromium):
    with chromium.new_context(base_url=site.product.url) as context:
        page = context.new_page()
        site.provider.expect()
        page.goto("/tasks/?status=stopped&agent=shop")
        assert_accessible(page)
        page.get_by_role("link", name="Continue with single sign-on").click()
        assert "cancelled" in page.get_by_role("alert").inner_text()
        assert_accessible(page)
        page.go_back()
        site.provider.expect(sub="1", email="sam@example.com", groups=["Support"])
        page.get_by_role("link", name="Continue with single sign-on").click()
        assert page.url == f"{site.product.url}/tasks/?status=stopped&agent=shop"
        assert page.locator(".account-name").inner_text() == "sam@example.com"


def test_roles_and_teams_follow_the_groups_at_each_sign_in(site):
    first, _ = site.sign_on("dana", ["Support", "Cooks", "admin"])
    assert is_signed_in(first) and site.access("dana") == [('["operator", "approver"]', "[]")]
    site.sign_on("dana", "cn=Billing staff,ou=groups", preferred_username="renamed")
    assert site.access("dana") == [('["approver"]', '["billing"]')] and not site.access("renamed")
    assert site.sql("SELECT groups FROM loops_account WHERE username = 'dana'") == [('["finance"]',)]
    last, page = site.sign_on("dana", [])
    assert "None of your groups" in page.text and not is_signed_in(last)
    assert site.access("dana") == [("[]", "[]")] and first.get("/tasks/").status_code == 403
    assert site.sql("SELECT groups FROM loops_account WHERE username = 'dana'") == [("[]",)]
    assert site.sql("SELECT 1 FROM audit_entry WHERE actor = 'dana' AND facts LIKE '%single sign-on%'")
    assert site.product.command("verify").returncode == 0


def test_groups_may_come_in_the_token_or_the_user_info_alone(site):
    for place in ("token", "info"):
        site.provider.expect(sub=place, preferred_username=place, **{place: {"groups": ["IT"]}})
        site.visitor().get("/sso/")
        assert site.access(place) == [('["admin"]', "[]")]


@pytest.mark.parametrize(
    ("said", "status", "words"),
    [
        ({"groups": ["Cooks", {"name": "IT"}]}, 403, "None of your groups"),
        ({"preferred_username": "LOCAL"}, 403, "takes none over"),
        ({"preferred_username": "<b>two words</b>"}, 403, "cannot name an account"),
        ({"token": {"aud": "another-client"}}, 403, "not valid"),
        ({"token": {"iss": "https://other.example"}}, 403, "not valid"),
        ({"token": {"exp": 1}}, 403, "not valid"),
        ({"info": {"sub": "someone-else"}}, 403, "someone else"),
        ({"broken": "/token"}, 403, "credentials"),
        ({"broken": "/userinfo"}, 502, "cannot be reached"),
        ({"broken": "/.well-known/openid-configuration"}, 502, "cannot be reached"),
    ],
)
def test_a_refusal_says_why_and_changes_no_account(site, said, status, words):
    before = site.sql("SELECT * FROM loops_account")
    visitor, page = site.sign_on("stranger", **said)
    assert page.status_code == status and words in page.text
    assert not is_signed_in(visitor) and site.sql("SELECT * FROM loops_account") == before


def test_any_address_names_an_account_and_stands_in_for_a_name_that_cannot(site):
    for name, address in (("Sean O'Brien", "sean.o'brien@example.com"), ("", "kim_a.example#EXT#@example.com")):
        visitor, _ = site.sign_on(name, email=address)
        assert is_signed_in(visitor) and site.access(address) == [('["operator", "approver"]', "[]")]


@pytest.mark.parametrize("overage", [{"_claim_names": {"groups": "src1"}}, {"hasgroups": True}])
def test_groups_that_were_left_out_refuse_the_sign_in_and_wipe_nothing(site, overage):
    site.sign_on("busy")
    failures = len(site.sql("SELECT 1 FROM audit_entry WHERE kind = 'session.fail'"))
    site.provider.expect(sub="id-busy", token=overage)
    visitor = site.visitor()
    assert "more than 200" in visitor.get("/sso/").text and not is_signed_in(visitor)
    assert site.access("busy") == [('["operator", "approver"]', "[]")]
    assert len(site.sql("SELECT 1 FROM audit_entry WHERE kind = 'session.fail'")) == failures + 1
    assert "AXES" not in site.product.log


def test_a_second_identity_of_the_same_name_gets_nothing(site):
    site.sign_on("lee")
    visitor, _ = site.sign_on("lee", ["IT"], sub="another-lee")
    assert not is_signed_in(visitor) and site.access("lee") == [('["operator", "approver"]', "[]")]


def test_a_deactivated_account_stays_out(site):
    before, _ = site.sign_on("leaver")
    site.sql("UPDATE loops_account SET is_active = 0 WHERE username = 'leaver'")
    after, page = site.sign_on("leaver")
    assert "deactivated" in page.text and not is_signed_in(before) and not is_signed_in(after)


def test_an_admin_cannot_give_a_signed_on_account_a_password(site):
    site.sign_on("noor")
    admin = site.by_password("local")
    path = "/accounts/{}/".format(*site.sql("SELECT id FROM loops_account WHERE username = 'noor'")[0])
    page = admin.get(path).text
    assert "Through single sign-on" in page and "Set a new password" not in page
    form = {"action": "reset", "password": Product.PASSWORD, "csrfmiddlewaretoken": admin.cookies["csrftoken"]}
    assert admin.post(path, data=form).status_code == 409
    assert not is_signed_in(site.by_password("noor"))


def test_the_way_back_works_only_in_the_browser_that_set_out(site):
    site.provider.expect(sub="2", preferred_username="kim", groups=["Support"])
    kim, other = site.visitor(), site.visitor()
    to_provider = kim.get("/sso/", params={"next": f"{site.provider.url}/keys"}, follow_redirects=False)
    back = kim.send(to_provider.next_request, follow_redirects=False).headers["Location"]
    assert "another browser" in other.get(back).text and not is_signed_in(other)
    assert str(kim.get(back).url).startswith(site.product.url) and is_signed_in(kim)


def test_turning_passwords_off_refuses_them_and_ends_their_sessions(product):
    with IdentityProvider(f"{product.url}/sso/callback/") as provider:
        site = Site(product, provider)
        product.add_user("local", "admin")
        product.serve()
        by_password, (by_provider, _) = site.by_password("local"), site.sign_on("dana")
        assert is_signed_in(by_password)
        product.kill()
        product.env.update(COUNTERSIGN_PASSWORD_SIGN_IN="false", COUNTERSIGN_SSO_CLIENT_AUTH="client_secret_basic")
        product.serve()
        assert provider.client_auth == "client_secret_post"
        assert is_signed_in(site.sign_on("lee")[0]) and provider.client_auth == "client_secret_basic"
        assert is_signed_in(by_provider) and not is_signed_in(by_password)
        form = {"username": "local", "password": Product.PASSWORD}
        again = by_password.post("/login/", data=form, headers={"X-CSRFToken": by_password.cookies["csrftoken"]})
        assert "does not take passwords" in again.text and not is_signed_in(by_password)
        assert 'type="password"' not in again.text and "Continue with single sign-on" in again.text


def test_a_passkey_is_added_only_after_the_provider_has_asked_anew_and_is_then_needed(site):
    def post(visitor, path, **form):
        return visitor.post(path, data=form | {"csrfmiddlewaretoken": visitor.cookies["csrftoken"]})

    to_add_one = "/sso/?next=/password/%3Fnext%3D/approvals/"
    waved_through, page = site.sign_on("keyholder", path=to_add_one, token={"auth_time": 1_000_000})
    assert "max_age=0" in str(page.history[1].url) and "Sign in again" in page.text
    assert post(waved_through, "/password/challenge/").status_code == 409
    assert site.sql("SELECT sign_on_since IS NOT NULL FROM loops_account WHERE username = 'keyholder'") == [(1,)]
    visitor, _ = site.sign_on("keyholder")
    asked = post(visitor, "/password/challenge/").json()
    device = Authenticator(asked["origin"])
    post(visitor, "/password/", action="add_passkey", passkey=device.create(asked["options"]))

    visitor, page = site.sign_on("keyholder")
    assert page.url.path == "/login/passkey/" and not is_signed_in(visitor)
    post(visitor, "/login/passkey/", passkey=device.sign(post(visitor, "/login/passkey/challenge/").json()["options"]))
    assert is_signed_in(visitor)
