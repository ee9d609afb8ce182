import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from loops.actions import tasks
from loops.core.digests import digest
from loops.erasure import search_index
from loops.insight import erasing, indexer
from loops.insight.models import DailyTotal, Document
from loops.insight.search import documents, finding
from loops.insight.search.terms import Query, fold, terms_of
from loops.models import Task
from loops.models.db import writing
from tests.support.bank import Bank, order_call, refund_call
from tests.support.provider import answer, call, propose
from tests.support.transcripts import calls, imported, result, says, user


def every_row():
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            if table.startswith("insight_"):
                cursor.execute(f'SELECT * FROM "{table}"')
                yield from map(repr, cursor.fetchall())


def erase(task):
    with writing():
        Task.objects.filter(pk=task.pk).update(erased_at=timezone.now())
        erasing.forget([task.pk])
    if connection.vendor == "sqlite":
        search_index.rebuild()


def test_it_finds_prompts_arguments_results_and_answers_but_no_reasoning(engine, bank, find):
    bank.on_read = lambda: {"note": "first\nparcel"}
    thinking = propose(order_call("A-1001"))
    thinking["choices"][0]["message"]["reasoning_content"] = "pondering"
    task = engine.run(thinking, answer("It was refunded."), prompt="My Café lamp 订单退款了")
    for words in ("cafe LAMP", "a-1001", "1001", "parcel", "refund", "退款", "get_order lamp"):
        assert find(words) == [task.pk], words
    for words in ("pondering", "lamp table", "100", "1001-a", "款退"):
        assert find(words) == [], words


def test_an_imports_reasoning_and_unknown_entries_are_not_found(engine, find):
    task = imported(user("hello"), says("bye", reasoning_content="pondering"), {"thought": "musing"})
    assert (find("hello bye"), find("pondering"), find("musing")) == ([task.pk], [], [])


def test_a_waiting_task_is_found_and_its_hidden_values_are_not(engine, find):
    engine.serve(*Bank(sensitive=["note"]).tools)
    made = call("refund", {"order_id": "A1", "amount": 5, "note": "swordfish"})
    task = engine.run(propose(made), prompt="The word is Swordfish.")
    assert (task.status, find("word A1"), find("swordfish"), find("sword")) == ("awaiting_approval", [task.pk], [], [])
    assert not any("swordfish" in row.lower() for row in every_row())


def test_a_value_that_turns_out_sensitive_is_hidden_before_the_index_catches_up(engine, provider, find):
    engine.serve(*Bank(sensitive=["note"]).tools)
    task = engine.run(prompt="The word is swordfish.")
    assert find("swordfish") == [task.pk]
    provider.script.append(propose(call("refund", {"order_id": "A1", "amount": 5, "note": "swordfish"})))
    tasks.follow_up(engine.actor("operator"), task.pk, "Use it.")
    engine.work()
    client = engine.client("operator")
    assert task.pk not in client.get("/search/?q=swordfish").text
    page = client.get("/search/?q=word").text
    assert task.pk in page
    assert "swordfish" not in page


def test_another_teams_text_is_not_found(engine, catch_up):
    task = imported(user("payroll secrets"), team="hr")
    catch_up()
    assert task.pk not in engine.client("developer").get("/search/?q=payroll").text
    assert task.pk in engine.client("hanna", "operator", teams=["hr"]).get("/search/?q=payroll").text
    assert engine.client("admin").get("/search/?q=payroll").status_code == 403


@pytest.mark.parametrize("words", ['"', "a OR b", "NEAR(a b)", "terms:a", "a' | 'b", "a\\", "!a & (b", "^a*", "²½"])
def test_what_is_typed_is_never_query_syntax(engine, find, words):
    imported(user("b"))
    assert find(words) == []


def test_pages_filters_and_snippets(engine, bank, catch_up, monkeypatch):
    monkeypatch.setattr(finding, "PAGE_SIZE", 2)
    made = [imported(user(f"<b>{n}</b> lamp")).pk for n in range(4)]
    live = engine.run(propose(refund_call(-1)), prompt="lamp").pk
    catch_up()
    client, address, seen = engine.client("operator"), "?q=lamp", []
    while address:
        page = client.get(f"/search/{address}").text
        seen += re.findall(r'href="/tasks/(t_\w+)/"', page)
        address = "".join(re.findall(r'href="([^"]+)">Older', page)).replace("&amp;", "&")
    assert seen == [live, *reversed(made)]
    assert "&lt;b&gt;0&lt;/b&gt; <mark>lamp</mark>" in page
    assert re.findall(r"/tasks/(t_\w+)/", client.get("/search/?q=lamp&tool=refund&outcome=refused").text) == [live]
    assert client.get("/search/?q=lamp&since=soon").status_code == client.get("/search/?q=%00").status_code == 400


def test_a_vast_task_is_indexed_as_far_as_it_fits(engine, find):
    task = imported(user("needle"), calls(("a", "t", {})), result("a", " ".join(f"w{n}" for n in range(200_000))))
    assert find("needle w7") == [task.pk]


def test_forgetting_leaves_the_text_in_no_row(engine, find):
    kept = imported(user("ordinary words"))
    task = imported(user("xylophone"), calls(("quartzid", "t", {})), says("Bye."), metadata="quartzid")
    assert find("xylophone") == [task.pk]
    assert sum("ylophone" in row for row in every_row()) >= 2 + (connection.vendor == "sqlite")
    erase(task)
    assert not any("ylophone" in row or "uartzid" in row for row in every_row())
    assert (find("xylophone"), find("ordinary")) == ([], [kept.pk])


def test_an_indexer_that_read_a_task_before_its_erasure_does_not_bring_it_back(engine, monkeypatch):
    task, build = imported(user("xylophone")), documents.build

    def build_then_erase(task_ids):
        built = build(task_ids)
        erase(task)
        return built

    monkeypatch.setattr(documents, "build", build_then_erase)
    assert indexer.take_batch() == 1
    assert not any("ylophone" in row for row in every_row())


def test_many_workers_index_and_count_each_task_once(engine, bank, catch_up, monkeypatch):
    monkeypatch.setattr(indexer, "_CHANGES_AT_ONCE", 3)
    for _ in range(12):
        engine.run()

    def work(_):
        catch_up()
        connection.close()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    catch_up()
    assert (
        Document.objects.count() == sum(total.counts["tasks"]["completed"] for total in DailyTotal.objects.all()) == 12
    )


def test_with_nothing_to_do_indexing_makes_one_query(engine, django_assert_num_queries):
    with django_assert_num_queries(1):
        indexer.catch_up()


@given(st.text())
def test_any_text_finds_itself_and_yields_only_plain_terms(text):
    assert len(fold(text)) == len(text)
    assert all(term.replace("·", "").isalnum() for term in terms_of(text))
    query = Query.parse(text)
    assert query.matches(text) if query else not terms_of(text)


def test_a_code_is_found_with_or_without_its_marks(engine, find):
    marked, bare, long, price = (imported(user(text)).pk for text in ("A-1003", "a1003", "INV-2024-001", "4.90 x"))
    assert find("A1003") == find("a-1003") == find("A_1003") == [bare, marked]
    assert (find("inv2024001"), find("490"), find("A100"), find("4.90")) == ([long], [], [], [price])
    Document.objects.all().delete()
    Document.objects.create(task_id=marked, mask_digest=digest(""), terms="a 1003 a·1003", passages="User\tA-1003")
    assert find("A1003") == [marked]  # As the first release indexed it.
    assert "<mark>A-1003</mark>" in engine.client("operator").get("/search/?q=a1003").text


def test_a_phrase_is_its_whole_words_in_order_in_one_passage(engine, find):
    texts = ("It never arrived, sadly", "arrived? never", "never arrives")
    right, *_ = (imported(user(text)).pk for text in texts)
    imported(user("never"), says("arrived"))
    assert find('"never arrived"') == find("“NEVER arrived sadly”") == find('sadl "it never"') == [right]
    assert (find('"never arrive"'), len(find('"never arrived'))) == ([], 3)
    assert "<mark>never arrived</mark>" in engine.client("operator").get('/search/?q="never arrived"').text


@pytest.mark.parametrize("words", ["lamp", '"red lamp"'])
def test_paging_loses_no_hit_wherever_the_limits_fall(engine, catch_up, monkeypatch, words):
    made = [imported(user(f"lamp red {n}" if n % 3 else f"red lamp{'s' * (n == 3)} lamp-{n}")).pk for n in range(14)]
    catch_up()
    everything = [hit.task.pk for hit in finding.search(Task.objects.all(), Query.parse(words))[0]]
    assert everything == (made[::-1] if words == "lamp" else [made[n] for n in (12, 9, 6, 0)])
    for name, value in {"PAGE_SIZE": 2, "MOST_CANDIDATES": 4, "_NEWEST": 3}.items():
        monkeypatch.setattr(finding, name, value)
    seen, before = [], 2**60
    while before:
        hits, before = finding.search(Task.objects.all(), Query.parse(words), before)
        seen += [hit.task.pk for hit in hits]
    assert seen == everything


def test_a_word_finds_all_that_start_with_it_however_many(engine, find):
    few = [imported(user(text)).pk for text in ("cart-wheel", "carton", "cartя", "cart1")]
    assert find("cart") == few[::-1]
    many = imported(user(" ".join(f"cart{n}" for n in range(40))))
    assert find("cart") == [many.pk, *few[::-1]]


def test_an_id_opens_its_page_for_those_who_may_see_it(engine, bank):
    engine.serve(*bank.tools, team="billing")
    operation = engine.run(
        propose(refund_call()), by=engine.actor("di", "operator", teams=["billing"])
    ).operations.get()

    def opened(client, typed):
        return client.get("/search/", {"q": f" {typed.upper()} "}).headers.get("Location")

    assert opened(engine.client("di"), operation.task_id) == f"/tasks/{operation.task_id}/"
    assert opened(engine.client("di"), operation.pk) == f"/approvals/{operation.pk}/"
    assert opened(engine.client("auditor"), operation.pk) == f"/audit/operations/{operation.pk}/"
    assert [opened(engine.client("operator"), typed) for typed in (operation.pk, operation.task_id)] == [None, None]


def test_filters_alone_list_their_tasks(engine, bank, monkeypatch):
    monkeypatch.setattr(finding, "PAGE_SIZE", 1)
    older, newer = engine.run(), engine.run()
    engine.run(propose(refund_call()))
    client = engine.client("operator")
    first = client.get("/search/?q=&status=completed").text
    second = client.get("/search/" + re.search(r'href="([^"]+)">Older', first)[1].replace("&amp;", "&")).text
    assert [re.findall(r"/tasks/(t_\w+)/", page) for page in (first, second)] == [[newer.pk], [older.pk]]
    assert "No task fits these filters" in client.get("/search/?status=stopped").text
