"""A sign-in form that was opened before another tab signed in."""

import re

import pytest
from django.test import Client

from tests.support.pages import words


@pytest.fixture
def browser():
    return Client(enforce_csrf_checks=True)


@pytest.fixture
def send_old_form(engine, browser):
    """The operator has signed in by this form already."""
    engine.actor("operator"), engine.actor("admin")
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get("/login/").text)[1]

    def send(name="operator", onward="/search/", path="/login/", **options):
        form = {"csrfmiddlewaretoken": token, "username": name, "password": engine.PASSWORD, "next": onward}
        return browser.post(path, form, follow=True, **options)

    send()
    return send


def test_it_leads_on_to_its_own_page_and_never_to_another_site(send_old_form):
    assert send_old_form().redirect_chain[-1] == ("/search/", 302)
    assert send_old_form(onward="//elsewhere.invalid/").redirect_chain[-1] == ("/tasks/", 302)


def test_it_signs_nobody_in(browser, send_old_form):
    other = send_old_form("admin")
    assert "You signed in as operator in another tab" in words(other)
    assert other.context["user"].username == "operator"
    del browser.cookies["sessionid"]
    again = send_old_form()
    assert "That form was out of date" in words(again)
    assert not again.context["user"].is_authenticated


def test_other_forms_and_other_origins_are_still_refused(send_old_form):
    assert send_old_form(path="/logout/").status_code == 403
    assert send_old_form(headers={"Origin": "https://elsewhere.invalid"}).status_code == 403
