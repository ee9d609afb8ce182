"""A place that needs a passkey is filled by that person's signature for that request, and by nothing else."""

import io
import itertools
import json

import pytest
from django.core.management import call_command
from hypothesis import given
from hypothesis import strategies as st

from loops import Approvers
from loops.actions import accounts, decisions, passkeys
from loops.actions.errors import Forbidden, Invalid
from loops.audit import bundles, checkpoints, history, log, signing
from loops.audit.models import Entry
from loops.audit.verify import verify
from loops.models import SYSTEM, Actor, Decision
from loops.models.review import Review
from loops.policy.quorum import Quorum
from loops.testing._authenticator import PRESENT
from tests.audit.from_the_docs import signers_in
from tests.audit.tampering import rebuild_chain, tamper
from tests.audit.test_bundles import bundle, pem
from tests.flushing.triggers import lifted
from tests.support.bank import Bank
from tests.support.office import approve, ask, decide, member, now, words
from tests.support.passkeys import approve_signed, give_passkey, signature


@pytest.fixture
def bank(engine):
    bank = Bank()
    both = [Approvers("supervisors"), Approvers("finance", passkey=True)]
    bank.approvals = lambda amount: both if amount > 500 else Approvers(passkey=True)
    engine.serve(*bank.tools)
    return bank


@pytest.fixture
def fin(engine, bank):
    return member(engine, "fin", "finance")


@pytest.fixture
def device(fin):
    return give_passkey(fin)


def sign_and_approve(actor, device, operation):
    return approve_signed(actor, operation, signature(actor, device, operation))


def test_a_signed_approval_runs_the_write_and_a_young_passkey_is_flagged(engine, fin, device):
    young = sign_and_approve(fin, device, ask(engine))
    engine.work()
    engine.pass_time(24 * 3600)
    older = sign_and_approve(fin, device, ask(engine))
    engine.work()
    assert [(now(each).state, each.new_passkey) for each in (young, older)] == [
        ("succeeded", True),
        ("succeeded", False),
    ]
    auditor = engine.client("auditor")
    flagged = auditor.get("/audit/?flag=new_passkey").text
    assert young.pk in flagged and older.pk not in flagged
    assert f"Signed with passkey {device.number}" in words(auditor.get(f"/audit/operations/{young.pk}/"))
    assert "Passkey added" in auditor.get("/audit/log/?kind=passkey").text
    assert verify().problems == []
    for spoiled in ("[1]", '{"passkey": []}'):
        tamper(f"UPDATE loops_decision SET signature = '{spoiled}'")
        assert "signature" in words(auditor.get(f"/audit/operations/{young.pk}/"))


def test_no_other_signature_approves(engine, fin, device):
    operation, other, sam = ask(engine), ask(engine), member(engine, "sam")
    sams = give_passkey(sam)

    def refused(signed, why):
        with pytest.raises(Invalid, match=why):
            approve_signed(fin, operation, signed)

    def options(actor=fin):
        return decisions.ask_for_signature(actor, operation.pk, now(operation).digest)

    refused(signature(fin, device, other), "not expected challenge")
    refused(device.sign(passkeys.ask_to_sign_in(fin.account)), "not expected challenge")
    refused(device.sign(options() | {"challenge": "bWFkZSB1cA"}), "expired")
    refused(sams.sign(options(sam)), "not one of yours")
    refused(sams.sign(options()), "not one of yours")
    refused(device.sign(options(sam)), "expired")
    refused(device.sign(options() | {"rpId": "elsewhere.example"}), "RP ID")
    forged = json.loads(sams.sign(options())) | {"rawId": json.loads(device.sign(options()))["rawId"]}
    refused(json.dumps(forged), "Could not verify")
    for malformed in ("{", "[]", '{"id": 1}', "\x00", "[" * 15_000):
        refused(malformed, "can be read")
    refused("x" * 20_000, "limit")

    before_the_edit = device.sign(options())
    decide(decisions.edit, sam, operation, json.dumps(json.loads(operation.arguments) | {"amount": 9}))
    refused(before_the_edit, "not expected challenge")

    late = device.sign(options())
    engine.pass_time(301)
    refused(late, "expired")

    used = device.sign(options())
    assert approve_signed(fin, operation, used).state == "approved"
    decide(decisions.withdraw, fin, operation)
    refused(used, "used already")

    origin, device.origin = device.origin, "https://elsewhere.example"
    refused(device.sign(options()), "origin")
    device.origin, device.flags = origin, PRESENT
    refused(device.sign(options()), "not verified")
    assert (now(operation).state, operation.approvals(), now(other).approvals()) == ("pending", [], [])
    assert verify().problems == []


def test_every_unsigned_way_to_approve_is_forbidden(engine, fin, device):
    operation, page, api = ask(engine), engine.client("fin"), engine.api("fin")
    form = {"digest": operation.digest, "seen": Review(operation).seen}
    by_token = api.post(f"/api/v1/operations/{operation.pk}/approve", form, "application/json")
    assert (by_token.status_code, "A token cannot sign" in by_token.text) == (403, True)
    assert api.get(f"/api/v1/operations/{operation.pk}").json()["needs_passkey"] is True
    assert page.post(f"/approvals/{operation.pk}/approve/", form).status_code == 403
    on_the_task = page.post(f"/tasks/{operation.task_id}/writes/{operation.pk}/approve/", form, follow=True)
    assert "was not signed" in on_the_task.text
    with pytest.raises(Forbidden, match="A token cannot sign"):
        sign_and_approve(Actor(fin.account, "token 1"), device, operation)
    assert (now(operation).state, Decision.objects.count()) == ("pending", 0)


def test_an_unsigned_approval_cannot_be_moved_into_a_place_that_needs_a_passkey(engine, fin, device):
    both, sue = member(engine, "bo", "supervisors", "finance"), member(engine, "sue", "supervisors")
    unsigned, signed = ask(engine, 900), ask(engine, 900)
    approve(both, unsigned)
    with pytest.raises(Forbidden, match="1 from finance with a passkey"):
        approve(sue, unsigned)
    assert sign_and_approve(fin, device, unsigned).state == "approved"
    sign_and_approve(both, give_passkey(both), signed)
    assert approve(sue, signed).state == "approved"
    assert verify().problems == []


groups = st.lists(st.sampled_from("ab"), unique=True)
needs = st.lists(st.builds(lambda named, key: Approvers(*named, passkey=key), groups, st.booleans()), max_size=3)


@given(needs, st.lists(st.tuples(groups, st.booleans()), max_size=4))
def test_as_many_places_are_filled_as_the_signatures_allow(needs, people):
    def fits(need, person):
        return person and (person[1] or not need.passkey) and (not need.groups or set(need.groups) & set(person[0]))

    seatings = itertools.permutations([*people, *[None] * len(needs)], len(needs))
    most = max(sum(bool(fits(*pair)) for pair in zip(needs, seating, strict=True)) for seating in seatings)
    held = {f"p{at}": person[0] for at, person in enumerate(people)}
    signers = [f"p{at}" for at, person in enumerate(people) if person[1]]
    assert Quorum(tuple(needs), (), held, signers).missing == len(needs) - most


def test_people_are_asked_again_if_the_passkey_was_removed_or_the_rule_came_to_need_one(engine, bank, fin, device):
    signed = sign_and_approve(fin, device, ask(engine))
    passkeys.remove(SYSTEM, fin.account, device.number)
    engine.work()
    assert (now(signed).state, signed.reason) == ("pending", "The passkey with which fin signed has been removed.")
    bank.approvals = lambda _: 1
    unsigned = approve(fin, ask(engine))
    bank.approvals = lambda _: Approvers(passkey=True)
    engine.work()
    assert (now(unsigned).state, "to 1 approver with a passkey" in unsigned.reason) == ("pending", True)
    assert verify().problems == []


def test_a_request_says_that_no_approver_has_a_passkey(engine, fin):
    operation, page = ask(engine), engine.client("fin")
    addresses = [f"/approvals/{operation.pk}/", f"/tasks/{operation.task_id}/"]
    for address in addresses:
        assert "Nobody can approve this yet. It needs 1 approver with a passkey" in words(page.get(address))
    give_passkey(member(engine, "sam"))
    shown = words(page.get(addresses[0]))
    assert "Nobody can" not in shown and "add a passkey" in shown and "sam can approve it" in shown
    give_passkey(fin)
    page = engine.client("fin")
    for address in addresses:
        assert f'data-passkey="/approvals/{operation.pk}/challenge/"' in page.get(address).text


@pytest.fixture
def check_bundle(tmp_path):
    def check(**period):
        (tmp_path / "bundle").write_bytes(bundle(**period))
        return bundles.check(tmp_path / "bundle", checkpoints.signing_key().public_key())

    return check


def test_a_bundle_proves_the_signature_to_both_verifiers(engine, fin, device, check_bundle, tmp_path):
    operation = sign_and_approve(fin, device, ask(engine))
    assert signers_in(bundle()) == [(operation.pk, "fin")]
    assert check_bundle().signed.by_earlier_keys == 0
    check_bundle(since=operation.created_at)
    (tmp_path / "key").write_bytes(pem())
    call_command("verify", bundle=tmp_path / "bundle", public_key=tmp_path / "key", stdout=(out := io.StringIO()))
    assert "signatures that hold: 1." in out.getvalue() and "The keys of 1 were added before" in out.getvalue()


def test_a_log_that_was_rebuilt_and_sealed_anew_cannot_alter_a_signature(engine, fin, device, check_bundle):
    sam = member(engine, "sam")
    sams = give_passkey(sam)
    for operation in [ask(engine), ask(engine)]:
        sign_and_approve(fin, device, operation)
    entry, other = Entry.objects.filter(kind="decision").order_by("number")
    said, own = json.loads(entry.facts), entry.said["signature"]
    forgeries = [
        ({"signature": own | {"signature": other.said["signature"]["signature"]}}, "does not hold"),
        ({"signature": other.said["signature"]}, "does not hold"),
        ({"digest": "0" * 64}, "does not hold"),
        ({"signature": own | {"passkey": int(sams.number)}}, "fin did not have"),
        ({"signature": None}, "lacks a passkey's signature"),
    ]
    for change, problem in forgeries:
        tamper(f"UPDATE audit_entry SET facts = '{json.dumps(said | change)}' WHERE number = {entry.number}")
        rebuild_chain()
        with pytest.raises(signing.Unverified, match=problem):
            check_bundle()
        assert problem in verify().problems[0]
    tamper("UPDATE loops_passkey SET public_key = 'AAAA'")
    assert any("differs" in problem and "public_key" in problem for problem in verify().problems)


def test_a_signature_counts_only_for_its_own_terms_and_place(engine, fin, device, check_bundle):
    sue, operation = member(engine, "sue", "supervisors"), ask(engine, 900)
    sign_and_approve(fin, device, operation)
    decide(
        decisions.edit, member(engine, "sam"), operation, json.dumps(json.loads(operation.arguments) | {"amount": 999})
    )
    sign_and_approve(fin, device, operation)
    approve(sue, operation)
    decide(decisions.withdraw, sue, operation)  # The signature is carried over to a new digest.
    sign_and_approve(sue, give_passkey(sue), operation)
    engine.work()
    assert (now(operation).state, verify().problems, check_bundle().signed.checked) == ("succeeded", [], 3)

    entries = Entry.objects.filter(operation=operation.pk).order_by("number")
    for_900, for_999 = entries.filter(kind="decision", actor="fin")
    dispatch = entries.get(kind="operation.dispatch")
    forgeries = [
        (for_999, for_900.said),
        (for_999, for_999.said | {"verdict": "comment"}),
        (for_999, for_999.said | {"groups": ["supervisors"]}),
        (dispatch, dispatch.said | {"digest": for_900.said["digest"]}),
    ]
    for entry, forged in forgeries:
        rewrite(entry, json.dumps(forged))
        with pytest.raises(signing.Unverified, match="lacks a passkey's signature"):
            check_bundle()
        rewrite(entry, entry.facts)

    for entry in entries:  # With this word spelled in escapes, the entries mean what they did.
        rewrite(entry, entry.facts.replace('"nonce":"', '"nonce":"0').replace("passkey", r"\u0070asskey"))
    with pytest.raises(signing.Unverified, match="does not hold"):
        check_bundle()


def test_an_approval_that_was_logged_after_its_challenge_expired_is_noticed(engine, fin, device, check_bundle):
    sign_and_approve(fin, device, ask(engine))
    entry = Entry.objects.get(kind="decision")
    tamper(f"UPDATE audit_entry SET time = '{entry.said['signature']['expires_at']}' WHERE number = {entry.number}")
    rebuild_chain()
    problem = f"Entry {entry.number} was logged after the challenge"
    assert problem in verify().problems[0]
    with pytest.raises(signing.Unverified, match=problem):
        check_bundle()


def test_a_challenge_that_expires_on_the_way_to_the_log_approves_nothing(engine, fin, device, monkeypatch):
    operation, decided = ask(engine), log.decided

    def after_a_long_wait(*args):
        engine.pass_time(301)
        decided(*args)

    monkeypatch.setattr(log, "decided", after_a_long_wait)
    with pytest.raises(Invalid, match="expired"):
        sign_and_approve(fin, device, operation)
    assert (now(operation).state, Decision.objects.count(), verify().problems) == ("pending", 0, [])


def rewrite(entry, facts):
    with lifted():
        Entry.objects.filter(number=entry.number).update(facts=facts)
    rebuild_chain()


def test_an_approval_with_the_passkey_that_an_admin_put_in_place_of_the_owners_is_flagged(engine, fin, device):
    engine.pass_time(24 * 3600)
    root, by_the_owner = engine.actor("root", "admin"), sign_and_approve(fin, device, ask(engine))
    passkeys.remove(root, fin.account, device.number)
    accounts.reset_password(root, fin.account, "set-by-an-admin")
    by_the_admin = sign_and_approve(fin, give_passkey(fin), ask(engine))
    exceptions = engine.client("auditor").get("/audit/exceptions/").context["rows"]
    flags = {row["operation"].pk: history.flags_of(row["operation"]) for row in exceptions}
    assert "new_passkey" in flags[by_the_admin.pk] and "new_passkey" not in flags.get(by_the_owner.pk, [])


def test_a_receipt_names_the_admin_who_could_have_added_the_passkey(engine, bank):
    root, auditor = engine.actor("root", "admin"), engine.client("auditor")
    lee = Actor(accounts.create(root, "lee", "set-by-an-admin", ["approver"], []))
    waiting = [ask(engine) for _ in range(4)]

    def names_root(device):
        receipt = words(auditor.get(f"/audit/operations/{sign_and_approve(lee, device, waiting.pop()).pk}/"))
        assert f"Signed with passkey {device.number}, added " in receipt
        return "The admin root had set this account's password" in receipt

    def remove_all():
        for passkey in lee.account.passkeys.in_use():
            passkeys.remove(root, lee.account, str(passkey.pk))

    assert names_root(give_passkey(lee))
    remove_all()
    accounts.change_password(lee, "set-by-an-admin", "known-to-the-owner")
    assert not names_root(give_passkey(lee))
    accounts.reset_password(root, lee.account, "set-by-an-admin")
    assert not names_root(give_passkey(lee))  # That took the owner's passkey too.
    remove_all()
    accounts.change_password(lee, "set-by-an-admin", "changed-by-the-admin")
    assert names_root(give_passkey(lee))
