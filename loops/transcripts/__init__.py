"""Other programs' transcripts, read into one neutral type and checked. Nothing here needs Django.

    for transcript in read(binary_file):    # Raises UnreadableError, perhaps after some transcripts.
        findings = lint(transcript)
        error = explain(transcript, findings)   # The provider's own, if one was recorded.

`read_exchange` reads one request with its response, and `from_spans` any collection of OpenTelemetry spans.

A `Transcript` has a `Message` for every entry of the file's own list, understood or not, so `entries[i].index == i`.
An entry that holds several replies gives further messages with the same index, which are marked `continues`.
A recorded reply's messages follow the request's. Each message keeps its entry (`raw_json`), the parts that are not
text, reasoning, calls or results (`extras`), and its `Call`s and `Result`s. These are already paired: `call.result` and
`result.call` are None where there is no partner. What stood around the list is in `transcript.envelope`.

To show a transcript, walk `transcript.turns()`, which holds every message once:

- A turn with a `round` is one reply of the model, gathered from however many entries the format spreads it over. Show
  its text, reasoning, extras and calls, each call beside its `result`.
- Any other turn is one entry. Show its text, extras, calls (a simulated user can make some) and `stray_results`; its
  paired results already stand beside their calls. An entry with the role `other` is wholly in `extras`.
- Where the file has them, a turn has its real `at`, a round its `started_at`, `model` and `usage`, and a result its
  `started_at` and `at`. `sub_agent` names whose turn it is, and is empty for the main agent. A sub-agent's turns follow
  the reply whose call started them.
- A `Finding` stands at its `call` if it has one, else at its `message_index`, else above the whole transcript.

`raw_json` and the envelope can hold reasoning, so show them only to those who may see it.

Text is as the file gave it, so it may hold NULs and lone surrogates: pass it through `jsontext.escape_unstorable`
before storing it. `transcript.digest()` is the same however the file was encoded, indented or its keys ordered.

A file passes through these modules, in this order:

1. `source` turns its bytes into JSON values, within the limits. Text that is not JSON goes to `pastes`.
2. `files` decides what the values are. Spans go to `traces`, and the events of a stream go to `streams`.
3. `containers` opens files that hold many transcripts, and `records` finds the list of entries in each.
4. `readers` turns each entry into a `Message`. `unread` searches whatever they did not understand for calls.
5. `assembly` puts the messages together, with `pairing` for rounds and results, and `request` for the settings.
6. `rules` and `refusals` find the faults, and `causes` has the words for them.

The other modules read no file, and work on any conversation, also our own:

- `diff` lines up two runs, and `wording` marks what changed in a text.
- `answer_check` finds the figures in an answer that have no source, and `provenance` says where each value of a write
  came from. Both read numbers through `figures`, and `provenance` tells money from other numbers through `amounts`.
- `own_words` takes from a prompt what a coding agent added to it.
"""

from loops.transcripts.files import check, read, read_exchange
from loops.transcripts.findings import Finding
from loops.transcripts.refusals import ProviderError, explain, what_was_checked
from loops.transcripts.rules import lint
from loops.transcripts.source import UnreadableError
from loops.transcripts.traces import from_spans
from loops.transcripts.transcript import Call, Message, Result, Transcript, Turn

__all__ = [
    "Call",
    "Finding",
    "Message",
    "ProviderError",
    "Result",
    "Transcript",
    "Turn",
    "UnreadableError",
    "check",
    "explain",
    "from_spans",
    "lint",
    "read",
    "read_exchange",
    "what_was_checked",
]
