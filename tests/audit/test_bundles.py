"""A bundle is checked with nothing but a public key."""

import io
from datetime import timedelta

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.core.management import call_command
from hypothesis import given
from hypothesis import strategies as st

from loops.audit import bundles, checkpoints, extracts, signing
from loops.audit.models import Entry, Head
from tests.audit.from_the_docs import verified
from tests.audit.tampering import tamper
from tests.support.bank import Bank
from tests.support.provider import call, propose

REJECTED = AssertionError, InvalidSignature, KeyError, ValueError


def bundle(since=None, until=None):
    return "".join(extracts.bundle(since, until)).encode()


def pem():
    return signing.public_pem(checkpoints.signing_key().public_key()).encode()


@pytest.fixture
def check(tmp_path):
    def check(data, key=None, checkpoint=None):
        (tmp_path / "bundle").write_bytes(data)
        return bundles.check(tmp_path / "bundle", key or checkpoints.signing_key().public_key(), checkpoint)

    return check


def test_the_docs_are_enough_to_verify_a_bundle_and_read_what_was_shown(refund, check):
    entries, previews = verified(bundle(), pem())
    assert len(entries) == Entry.objects.count() == check(bundle()).length
    shown = [(entries[number - 1]["actor"], preview["summary"]) for number, preview in previews.items()]
    assert shown == [("lee", "Refund $30 on order A1"), ("sam", "Refund $20 on order A1")]
    assert refund.task.salt.encode() not in bundle()


def test_periods_join_up_and_may_be_empty(refund, check):
    moment = Entry.objects.get(number=5).moment
    earlier, later = check(bundle(until=moment)), check(bundle(since=moment))
    assert (earlier.first, earlier.length, later.first) == (1, 4, 5)
    assert verified(bundle(since=moment), pem())[0][0]["previous"] == earlier.head
    for empty in bundle(until=moment - timedelta(days=1)), bundle(since=moment + timedelta(days=1)):
        assert (verified(empty, pem()), check(empty).previews) == (([], {}), 0)


def test_no_change_of_a_byte_or_a_line_passes_either_verifier(refund, check):
    whole = bundle()
    lines = whole.splitlines(keepends=True)
    sealed = len(whole) - len(lines[-1])
    line = st.integers(0, len(lines) - 2)
    flipped = st.integers(0, sealed - 1).map(lambda at: whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    dropped = line.map(lambda at: b"".join(lines[:at] + lines[at + 1 :]))
    doubled = line.map(lambda at: b"".join(lines[: at + 1] + lines[at:]))
    swapped = line.map(lambda at: b"".join([*lines[:at], lines[at + 1], lines[at], *lines[at + 2 :]]))
    cut = st.integers(0, len(whole) - 2).map(lambda at: whole[:at])

    @given(flipped | dropped | doubled | swapped | cut | st.just(whole + lines[1]))
    def refused(data):
        with pytest.raises(signing.Unverified):
            check(data)
        with pytest.raises(REJECTED):
            verified(data, pem())

    refused()


def test_a_bundle_of_an_altered_log_or_under_another_key_is_refused(refund, check):
    with pytest.raises(signing.Unverified, match="signed with the key"):
        check(bundle(), Ed25519PrivateKey.generate().public_key())
    tamper("UPDATE loops_revision SET summary = 'Refund $1' WHERE revision = 2")
    with pytest.raises(signing.Unverified, match="The preview after entry"):
        check(bundle())
    tamper("UPDATE audit_entry SET actor = 'eve' WHERE number = 2")
    with pytest.raises(signing.Unverified, match="Entry 2 was altered"):
        check(bundle())


def test_a_bundle_is_held_to_a_checkpoint(refund, check):
    log, digest = Head.objects.get().log_id, Entry.objects.get(number=3).digest
    check(bundle(), checkpoint=signing.Checkpoint(log, 3, digest, ""))
    for claim, why in [((log, 4, digest), "Entry 4"), (("x", 3, digest), "another log"), ((log, 99, ""), "vouch")]:
        with pytest.raises(signing.Unverified, match=why):
            check(bundle(), checkpoint=signing.Checkpoint(*claim, ""))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_command_needs_no_database_and_reads_files_as_windows_saves_them(refund, product, encoding):
    for name, data in {"bundle": bundle() + b"\n", "key": pem()}.items():
        (product.folder / name).write_text(data.decode(), encoding, newline="\r\n")
    done = product.command("verify", "--bundle", "bundle", "--public-key", "key")
    assert (done.returncode, done.stdout[:20]) == (0, "Intact: entries 1 to")
    assert not (product.folder / "data").exists()


def test_a_bundle_says_how_many_previews_it_left_out(engine, refund, check, tmp_path):
    engine.serve(*Bank().tools)
    engine.approve(
        engine.run(
            propose(call("refund", {"order_id": "B2", "amount": 5, "note": "4000056655665556"}))
        ).operations.get()
    )
    read = check(bundle())
    assert (read.decisions, read.previews, read.sensitive_previews) == (3, 2, 1)
    assert check(bundle(until=refund.ended_at)).sensitive_previews == 0
    (tmp_path / "key").write_bytes(pem())
    check(bundle())
    call_command("verify", bundle=tmp_path / "bundle", public_key=tmp_path / "key", stdout=(said := io.StringIO()))
    assert "Previews left out: 1 of 3 (1 for sensitive values" in said.getvalue()
