"""Whatever is done to the log or the records is noticed, and honest work never is."""

import threading
from datetime import timedelta

import pytest
from django.db import DatabaseError, connection, transaction

from loops.actions import accounts, decisions, settling, tasks
from loops.audit import checkpoints, log, records
from loops.audit.models import Entry, Head, Verification
from loops.audit.verify import verify
from loops.models import SYSTEM, Account, Decision, Message, Operation, Proposal, Revision, Task
from loops.models.db import writing
from tests.audit.tampering import rebuild_chain, tamper
from tests.support.bank import raises, refund_call
from tests.support.provider import answer, http_error, propose

LAST = "(SELECT max(number) FROM audit_entry)"


def first_problem():
    return verify().problems[0]


def test_an_untouched_history_verifies_and_the_result_is_stored(refund):
    result = verify()
    assert (result.problems, result.length, result.anchored_to) == ([], Entry.objects.count(), None)
    assert Verification.objects.get() == result


def test_entries_hold_no_content_and_a_decision_says_who_saw_what(refund):
    assert not any(word in entry.facts for entry in Entry.objects.all() for word in ("A1", "Refund", "TICKET", "help"))
    entry = Entry.objects.get(kind="decision", actor="sam")
    assert (entry.credential, entry.said["roles"], entry.said["digest"]) == ("session", ["approver"], refund.digest)
    previews = [Entry.objects.get(kind=f"operation.{move}").said["preview"] for move in ("propose", "edit")]
    assert previews[0] != previews[1] == entry.said["preview"]


@pytest.mark.parametrize("statement", ["UPDATE audit_entry SET actor = 'x'", "DELETE FROM audit_entry", "other"])
def test_the_database_refuses_to_change_the_log(engine, statement):
    engine.actor("operator")
    if statement == "other":
        sqlite = connection.vendor == "sqlite"
        statement = "REPLACE INTO audit_entry SELECT * FROM audit_entry" if sqlite else "TRUNCATE audit_entry"
    with pytest.raises(DatabaseError, match="append-only"), connection.cursor() as cursor:
        cursor.execute(statement)


def test_an_entry_commits_with_its_change_or_not_at_all(engine):
    with pytest.raises(RuntimeError):
        log.record("task.reveal", SYSTEM)
    with writing():
        log.record("task.reveal", SYSTEM)
        transaction.set_rollback(True)
    engine.actor("operator")
    assert list(Entry.objects.values_list("number", "kind")) == [(1, "account.create")]


@pytest.mark.parametrize(
    "statements, named",
    [
        (["UPDATE audit_entry SET actor = 'eve' WHERE number = 2"], "Entry 2 does not match"),
        (["UPDATE audit_entry SET facts = 'no JSON' WHERE number = 1"], "Entry 1 does not match"),
        (["DELETE FROM audit_entry WHERE number = 4"], "Entry 4 is missing"),
        ([f"DELETE FROM audit_entry WHERE number = {LAST}"], "is missing: the log should end"),
        (["DELETE FROM audit_head"], "Entry 1 does not match"),
        (
            [f"UPDATE audit_entry SET number = {to} WHERE number = {n}" for n, to in [(4, 99), (5, 4), (99, 5)]],
            "Entry 4 does not match",
        ),
        (
            [
                "UPDATE audit_entry SET number = number + 100 WHERE number > 3",
                "UPDATE audit_entry SET number = number - 99 WHERE number > 100",
                "INSERT INTO audit_entry VALUES (4, '', 'session.start', 'eve', '', '', '', '{}', '')",
            ],
            "Entry 4 does not match",
        ),
        (["DELETE FROM loops_decision WHERE verdict = 'approve'"], "is missing"),
        (["DELETE FROM loops_revision WHERE revision = 1"], "Revision 1 of"),
        (["DELETE FROM loops_message WHERE after_round > 0"], "The transcript of"),
        (["DELETE FROM loops_toolresult"], "The transcript of"),
        (
            [f"DELETE FROM {name}" for name in ("insight_wait", "loops_decision", "loops_revision", "loops_operation")],
            "is missing",
        ),
        (["UPDATE loops_task SET erased_at = created_at"], "the log has no erasure"),
        (["UPDATE loops_task SET status = 'queued', stop_reason = ''"], "nobody continued it"),
        (["UPDATE loops_setup SET text = replace(text, 'Refund', 'Charge')"], "The transcript of"),
        (["UPDATE loops_account SET roles = '[\"admin\"]' WHERE username = 'sam'"], "Account sam differs"),
        (["UPDATE loops_account SET username = 'eve' WHERE username = 'sam'"], "Account sam, of entry"),
    ],
)
def test_tampering_is_named(refund, statements, named):
    tamper(*statements)
    assert named in first_problem()


UNCHECKED = {
    "Task": "sensitive identity request_digest stopping trace draft requests attempts calls executions tokens cost_text"
    " turn_requests turn_calls turn_seconds failures due_at holder lease_until crashes asking_since"
    " runs_on updated_at setup has_missed_message objected_in_round",
    "Operation": "claim tries retry_at queued_at checked_at trace escalate_at open_to running_until model_was_told"
    " first_seen turn_came_at",
    "Message": "identity request_digest unseen_pictures",
    "Round": "reasoning_scope",
    "ToolResult": "trace seconds",
}
# These count only beside an amount or a reference, where test_amounts.py changes them.
UNCHECKED["Operation"] += " running_on amount_salt reference_field reference_salt"
# This joins a session to its recordings, and changes when recordings merge. The manual names it as not covered.
UNCHECKED["Task"] += " conversation_key"


def test_a_change_to_any_other_column_is_noticed(refund):
    task, missed = refund.task, []
    round_ = task.rounds.get(number=2)
    rows = [task, refund, refund.revisions.first(), refund.decisions.last(), task.messages.last(), round_]
    for row in [*rows, refund.proposal, refund.proposal.result]:
        row.refresh_from_db()
        stored = type(row).objects.filter(pk=row.pk)
        for field in row._meta.concrete_fields:
            if field.primary_key or field.name in UNCHECKED.get(type(row).__name__, "").split():
                continue
            with transaction.atomic():
                if (value := other_value(field, getattr(row, field.attname), task)) is not None:
                    stored.update(**{field.attname: value})
                    if not list(records.Batch([task.pk], {}).problems()):
                        missed.append(f"{type(row).__name__}.{field.name}")
                transaction.set_rollback(True)
    assert missed == []


def other_value(field, value, task):
    if field.is_relation:
        return field.related_model.objects.exclude(pk=value).values_list("pk", flat=True).last()
    if field.name in ("status", "state", "origin"):
        return {"status": "stopped", "state": "failed", "origin": "fork"}[field.name]
    kind = field.get_internal_type()
    if kind == "DateTimeField":
        return task.created_at - timedelta(days=1000)
    if kind.endswith(("IntegerField", "FloatField")):
        return (value or 0) + 7
    return not value if kind == "BooleanField" else ["x"] if kind == "JSONField" else "x"


@pytest.mark.parametrize("model", [Decision, Revision, Message, Proposal, Operation, Task, Account])
def test_a_row_with_no_entry_is_noticed(engine, refund, model):
    row = model.objects.order_by("pk").last()
    changes = {
        Decision: {"account": engine.actor("lee").account},
        Revision: {"revision": 3},
        Proposal: {"position": 1},
        Operation: {"pk": "op_forged", "proposal": Proposal.objects.first()},
        Task: {"pk": "t_forged", "objection": ""},
        Account: {"username": "eve"},
    }
    for name, value in {"pk": None, **changes.get(model, {})}.items():
        setattr(row, name, value)
    row.save(force_insert=True)
    assert ("transcript of" if model in (Message, Proposal) else "not in the log") in first_problem()


def test_a_token_made_to_decide_or_brought_back_is_noticed(engine):
    account = engine.actor("approver").account
    accounts.issue_token(SYSTEM, account, may_decide=False)
    accounts.revoke_token(SYSTEM, account.tokens.get())
    assert verify().problems == []
    account.tokens.update(may_decide=True, revoked_at=None)
    assert first_problem().endswith("in: may_decide, revoked_at.")


def test_a_later_end_does_not_launder_an_altered_transcript(engine, refund):
    tamper("UPDATE loops_round SET text = 'Nothing was refunded.' WHERE number = 3")
    engine.work(tasks.follow_up(engine.actor("operator"), refund.task_id, "And?"))
    assert "The transcript of" in first_problem()


def test_a_later_move_does_not_launder_a_forged_approval(engine, bank):
    task = engine.run(propose(refund_call()))
    tamper("UPDATE loops_operation SET state = 'approved', approved_at = created_at")
    Task.objects.update(due_at=task.created_at)
    engine.work()
    assert (bank.ledger, "changed outside the log" in first_problem()) == ([], True)


def test_roles_that_were_borrowed_for_one_decision_are_noticed(engine, bank):
    operation = engine.run(propose(refund_call())).operations.get()
    engine.actor("otto", "operator")
    Account.objects.update(roles=["approver"])
    engine.approve(operation, by="otto")
    Account.objects.update(roles=["operator"])
    assert "roles, teams or groups that the log never gave" in first_problem()


def test_every_honest_way_through_verifies(engine, bank):
    approver, operator = engine.actor("approver"), engine.actor("operator")
    failed = engine.run(http_error(402))
    tasks.retry(operator, failed.pk)
    assert verify().problems == []
    tasks.follow_up(operator, engine.work(failed).pk, "Odd text: \x00 \ud800 ␛0000 😀")
    assert verify().problems == []
    engine.work()
    one, two, three = engine.run(propose(*(refund_call(n, f"B{n}") for n in (1, 2, 3)))).operations.order_by("id")
    decisions.approve(approver, two.pk, two.digest)
    decisions.reject(approver, one.pk, one.digest, "No \x00.")
    engine.work()  # The second is asked again.
    tasks.cancel(operator, three.task_id)
    bank.after_paying = raises(ConnectionError())
    unknown = engine.approve(engine.run(propose(refund_call())).operations.get())
    assert verify().problems == []
    settling.settle(approver, unknown.pk, True, "It is on the statement.")
    bank.after_paying, bank.approvals = lambda: None, lambda amount: 0
    engine.work()
    engine.run(propose(refund_call(5, "C1")))
    moves = {kind.partition(".")[2] for kind in Entry.objects.values_list("kind", flat=True)}
    assert moves >= {"reject", "ask_again", "cancel", "doubt", "succeed"}
    assert verify().problems == []


def test_work_that_commits_during_a_verification_is_neither_held_up_nor_an_alarm(engine, refund, monkeypatch):
    def work():
        engine.provider.script.append(answer("Again."))
        engine.work(tasks.follow_up(engine.actor("operator"), refund.task_id, "More."))
        engine.approve(engine.run(propose(refund_call(1, "Z9"))).operations.get(), by="newcomer")
        connection.close()

    def in_the_middle(model):
        worker = threading.Thread(target=work)
        worker.start()
        worker.join()
        return load(model)

    before, load = Head.objects.get().length, records.transcripts.load
    once = iter([in_the_middle])
    monkeypatch.setattr(records.transcripts, "load", lambda ids: next(once, load)(ids))
    result = verify()
    assert (result.problems, result.length) == ([], before)
    assert Operation.objects.filter(state="succeeded").count() == 2


def test_only_a_checkpoint_shows_a_rebuilt_chain(engine, refund, tmp_path, settings):
    with writing():
        log.record("task.reveal", engine.actor("sam"), task=refund.task_id)
    checkpoints.write_checkpoint(tmp_path / "kept")
    (kept,) = (tmp_path / "kept").iterdir()
    assert verify(kept).anchored_to == Head.objects.get().length
    tamper("UPDATE audit_entry SET actor = 'lee' WHERE kind = 'task.reveal'")
    rebuild_chain()
    assert verify().problems == []
    assert "rewritten" in verify(kept).problems[0]
    tamper("DELETE FROM audit_entry WHERE kind = 'task.reveal'")
    rebuild_chain()
    settings.CHECKPOINT_FOLDER = kept.parent
    assert "rolled back" in first_problem()


def test_a_checkpoint_cannot_be_made_to_fit(engine, tmp_path):
    engine.actor("operator")
    path = tmp_path / "checkpoint.json"
    path.write_text(checkpoints.signed(Head.objects.get()).replace('"length": 1', '"length": 0'))
    assert "signature does not match" in verify(path).problems[0]
