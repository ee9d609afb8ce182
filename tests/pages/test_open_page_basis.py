"""When the banners have their page loaded again."""

import html
import re

import pytest

from loops.actions import accounts, privacy, suites
from loops.insight import indexer
from loops.models import SYSTEM
from tests.support.office import ask


def banners_of(client, path):
    return html.unescape(re.search(r'hx-get="(/banners/[^"]*)"', client.get(path).text)[1])


def sent_to(client, banners, current="http://testserver/here/?a=1#b"):
    return client.get(banners, headers={"HX-Request": "true", "HX-Current-URL": current}).get("HX-Redirect")


def test_each_page_that_shows_a_task_is_loaded_again_once_after_its_erasure(engine, bank):
    operation, other = engine.approve(ask(engine, prompt="A teapot.")), engine.approve(ask(engine))
    indexer.catch_up()
    client, task = engine.client("all", "approver", "developer", "auditor"), operation.task_id
    paths = [f"/tasks/{task}/{part}" for part in ("", "rounds/1/", "replay/")]
    paths += [f"/tasks/{other.task_id}/compare/?with={task}", "/search/?q=teapot", f"/approvals/{operation.pk}/"]
    paths.append(f"/audit/operations/{operation.pk}/")
    opened, unconcerned = [banners_of(client, path) for path in paths], banners_of(client, f"/approvals/{other.pk}/")
    assert {sent_to(client, each) for each in opened} == {None}
    assert banners_of(client, opened[0]) == opened[0]
    privacy.erase(SYSTEM, [task])
    assert [sent_to(client, each) for each in opened] == ["/here/?a=1"] * len(paths)
    assert {sent_to(client, each) for each in [unconcerned, *(banners_of(client, path) for path in paths)]} == {None}


def test_pages_that_quote_many_tasks_are_loaded_again_after_any_erasure(engine, bank):
    task = engine.approve(ask(engine)).task_id
    client, developer = engine.client("all", "developer", "auditor"), engine.actor("all")
    suite = suites.create(developer, "shop")
    suites.add(developer, suite.pk, [task])
    paths = [f"/evals/suites/{suite.pk}/", "/overview/", "/overview/writes/", "/audit/", "/audit/sample/?sample=1"]
    opened = [banners_of(client, path) for path in [*paths, f"/evals/cases/{suite.cases.get().pk}/"]]
    assert {sent_to(client, each) for each in opened} == {None}
    privacy.erase(SYSTEM, [task])
    assert {sent_to(client, each) for each in opened} == {"/here/?a=1"}
    assert {sent_to(client, banners_of(client, path)) for path in paths} == {None}


@pytest.mark.parametrize("current", ["http://testserver//elsewhere.invalid/", "/\\elsewhere.invalid/"])
def test_a_change_of_access_or_of_account_leads_only_to_this_site(engine, current):
    client = engine.client("sam", "approver")
    banners = banners_of(client, "/tasks/")
    assert sent_to(engine.client("lee", "approver"), banners, current) == "/elsewhere.invalid/"
    assert sent_to(client, banners + "&task=%00") is None
    accounts.set_access(SYSTEM, engine.actor("sam").account, ["approver"], [], ["leads"])
    assert sent_to(client, banners, current) == "/elsewhere.invalid/"
