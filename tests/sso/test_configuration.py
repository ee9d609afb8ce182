import pytest
from django.core.exceptions import ImproperlyConfigured

from console.pages.sso.configuration import read_sign_on

GOOD = {
    "ISSUER": "https://id.example/x/",
    "CLIENT_ID": "cs",
    "CLIENT_SECRET": "hush",
    "GROUPS": "A b=admin;\nC=team:t,group:g;",
}


@pytest.fixture
def read(monkeypatch):
    def read(**changes):
        for name, value in (GOOD | changes).items():
            monkeypatch.setenv(f"COUNTERSIGN_SSO_{name}", value)
        return read_sign_on()

    return read


def test_groups_grant_only_what_is_written(read):
    sign_on = read()
    assert sign_on.access(["A b", "C", "auditor", "a b"]) == ({"admin"}, {"t"}, {"g"})
    assert sign_on.issuer == "https://id.example/x" and "hush" not in repr(sign_on)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"CLIENT_SECRET": ""}, "also needs COUNTERSIGN_SSO_CLIENT_SECRET"),
        ({"ISSUER": "http://id.example"}, "https"),
        ({"ISSUER": "http://localhost.example"}, "https"),
        ({"CLIENT_AUTH": "basic"}, "must be client_secret_basic or"),
        ({"GROUPS": "Support"}, "GROUP=ROLE"),
        ({"GROUPS": "Support=aprover"}, "'aprover' is none of"),
        ({"GROUPS": "Support=group:"}, "'group:' is none of"),
        ({"GROUPS": "Support=approver, IT=admin"}, "put a ; between"),
    ],
)
def test_a_mistake_is_named(read, changes, words):
    with pytest.raises(ImproperlyConfigured, match=words):
        read(**changes)


def test_unless_it_is_set_up_there_is_no_route_and_no_button(client, db):
    assert client.get("/sso/").status_code == 404 and "single sign-on" not in client.get("/login/").text


def test_passwords_cannot_be_turned_off_without_it(product):
    product.env["COUNTERSIGN_PASSWORD_SIGN_IN"] = "off"
    assert "nobody could sign in" in product.command("check").stderr
