"""Digests, keys and identities that databases already hold.

If one of these tests fails, mend the code and not the value. With another formula, waiting approvals would be refused,
a repeated write would not be recognised, or a file would be imported twice.
"""

import io
from decimal import Decimal

from loops import write_tool
from loops.core import histories
from loops.core.digests import digest
from loops.core.subjects import repeat_key, subject_key
from loops.ingest import fingerprints
from loops.ingest.files.growing import identity_of
from loops.ingest.traces.spans import Sender
from loops.models import Account, Operation, Task
from loops.models.tasks import Origin, session_identity
from loops.runner.gate.intake import request_digest
from loops.transcripts import read

ARGUMENTS = '{"to": "Zoë", "amount": 10.50, "id": 1234567890123456789, "rows": [100, true, null, "7", {"a": 1e2}]}'
VALUES = {"to": "Zoë\x00", "amount": Decimal("10.50"), "rows": [100, True, None, "7", {"a": Decimal("1e2")}]}
FILE = """{"reward": 1.0, "messages": [
    {"role": "user", "content": "Refund café order 7."},
    {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function":
        {"name": "refund", "arguments": "{\\"id\\": 1234567890123456789, \\"amount\\": 10.50, \\"to\\": \\"Zoë\\"}"}}]},
    {"role": "tool", "tool_call_id": "c1", "content": "Done."},
    {"role": "assistant", "content": "It is  refunded."}
]}"""


def test_the_digest_of_a_value():
    assert digest(VALUES) == "7198e2b14adc84a0d7aa388a72bce5fd336361da59fe96b389f4da103c1561f5"


def test_the_keys_that_recognise_a_repeated_write():
    assert subject_key("order_id", " \uff21-1ß ") == "029699f343045941dc7f5ab8187dfe8b45f8013ddce594f4a809130809264cb0"
    assert subject_key("order_id", 10) == "89c440aa5d910d3c492062e24470bec34d39f9611ac520cf938506f39ad9ad65"
    assert repeat_key("refund", VALUES) == "611ec9af902be0aa72e17ac8845090c29564447c82a0d01c54fa249f4f22fb40"


def test_the_digest_of_a_call_to_the_gate():
    task = Task(salt="salt")
    assert (
        request_digest(task, "refund", ARGUMENTS) == "fbb2e3fc42d35156b881425141f76d06760547fa4b2205bcad8bcb236b2b7253"
    )
    assert (
        request_digest(task, "refund", '{"cut": ') == "e7bd7ccf0af5bcbaf654c28aab520d01ab8043d5b9357eecf30645b723c93d7e"
    )


def test_the_fingerprint_of_a_tool():
    @write_tool(subject="order_id")
    def refund(order_id: str, amount: Decimal = Decimal("1.50")) -> dict:
        """Refund an order."""
        return {}

    assert refund.fingerprint == "55f0beb61bd0ff04c561de8ff713f07cead4a7ba85746bd836d7567711a524df"


def test_the_digest_that_an_approval_names():
    operation = Operation(id="op", task=Task(salt="salt", context="{}"), fingerprint="tool", arguments=ARGUMENTS)
    operation.summary, operation.amount, operation.currency = "Refund", "10.50", "EUR"
    digests = {}
    for operation.digest_version in (1, 2, 3):
        digests[operation.digest_version] = operation.digest_of(operation)
    assert digests[1] == "95e69fdfd6bd2bc4841acfb43e7965525ab240ec40589a44a43a86a40f9d85bd"
    assert digests[2] == "b508e5398d87a18dd89867ab8c9f6c06fad4b8c084aa5b8a347ccea18d9c94f3"
    assert digests[3] == "ecec6744edbac18d3444eb584de7c17fb4031b64c91163400d0b83ca12790ee2"


def test_the_identity_of_an_import():
    (transcript,) = read(io.BytesIO(FILE.encode()))
    assert transcript.digest() == "5239d46324ab38dda2ba1732717be0eb36b535bf79d223f81b1ea5a7eed662c7"
    assert transcript.earlier_digests()[0] == "4200f7d3432bdb616e58ccdf1179997b70a883ba6131c66ebd2932246cef14d2"
    assert identity_of("team", "content") == "0836976fb941e52aa0af90dd9ec2e3b8c7e008bd8b431efe99906d967d90dabc"


def test_the_identities_of_sessions_and_traces():
    assert (
        session_identity(Origin.GATE, Account(pk=1), "desk", "café")
        == "ae170cd34b038d7e1941b0dd0b0928a728cc008b6a9879a79c538da237f43a91"
    )
    assert (
        Sender(1, "desk", "team").key("trace", "abc")
        == "988ac4c82f038a96bafb7b049f23edaf52fc5a0926bc9c55a7b18001aa6a6664"
    )


def test_the_fingerprints_of_what_was_said():
    (transcript,) = read(io.BytesIO(FILE.encode()))
    said = [each for turn in transcript.turns() for each in fingerprints.of_turn(turn)]
    assert fingerprints.extended("", said) == "fcc1ad76f93427a1bf3def543d336ac3"
    assert (
        histories.fingerprint([histories.Turn(True, "Hi", "m1")])
        == "90751ca6669cd3cc3d0bba2fb3d5b91a7d2061bc859f3bff1d87459cc7a9a523"
    )
