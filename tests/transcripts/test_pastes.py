import json
import pprint
import shlex
import textwrap

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from loops.transcripts import UnreadableError, lint, pastes

CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": '{"note": "it\'s \\"bent\\""}'}}
MESSAGES = [
    {"role": "user", "content": "Zoë's lamp… // is broken, ] }\n# twice 😀"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "user", "content": "Well?"},
]
REQUEST = {"model": "gpt-4o", "temperature": 0.5, "stream": False, "messages": MESSAGES}
TEXT, INDENTED = json.dumps(REQUEST), json.dumps(REQUEST, indent=2, ensure_ascii=False)
KEYWORDS = ", ".join(f"{name}={value!r}" for name, value in REQUEST.items())
ANSI_QUOTED = TEXT.replace("\\", "\\\\").replace("'", "\\'")
FOR_CMD = TEXT.replace("\\", "\\\\").replace('"', '\\"').replace("\\", "^\\").replace('"', '^"').replace("{", "^{")
NODE = r"""{
  model: 'gpt-4o', temperature: 0.5, stream: false,
  messages: [
    { role: 'user', content: "Zoë's lamp… // is broken, ] }\n" +
        '# twice 😀' },
    { role: 'assistant', content: null, tool_calls: [
      [Object: null prototype] { id: 'c1', type: 'function',
        function: { name: 'refund', arguments: `{"note": "it's \\"bent\\""}` } } ] },
    { role: 'user', content: 'Well?' }
  ]
}"""
SAME_REQUEST = {
    "repr": (repr(REQUEST), "a printed Python value"),
    "pprint": (pprint.pformat(REQUEST, width=30), "a printed Python value"),
    "prompt": (f">>> body\n{REQUEST!r}\n>>> ", "among other text"),
    "call": (f"client.chat.completions.create({KEYWORDS}, api_key='sk-secret', timeout=t(), n=NOT_GIVEN)", "call"),
    "source": (f"history = {MESSAGES!r}\nask({KEYWORDS.partition('messages')[0]}messages=history)", "call"),
    "keywords": (KEYWORDS, "without its outer brackets"),
    "members": (INDENTED[1:-1], "without its outer brackets"),
    "fence": (f"It's refused (why?):\n\n```json\n{INDENTED}\n```\nThanks :)", "in a Markdown fence"),
    "comments": (INDENTED.replace('"stream"', '// no\n/* "x": [ */ "stream"').replace("\n}", ",\n}"), "comments"),
    "string": (json.dumps(TEXT), "inside a string"),
    "string twice": (json.dumps(json.dumps(INDENTED)), "inside a string"),
    "string without quotes": (json.dumps(TEXT)[1:-1], "inside a string"),
    "bytes": (repr(TEXT.encode()), "inside a string"),
    "curl": (f"$ curl $URL \\\n -H 'Authorization: Bearer sk-secret' \\\n -d {shlex.quote(INDENTED)}", "curl"),
    "browser's curl": (f"curl 'http://localhost/v1' \\\n  --data-raw $'{ANSI_QUOTED}'", "curl"),
    "curl for cmd": (f'curl ^"http://localhost/v1^" ^\n  --data-raw ^"{FOR_CMD}^"', "curl"),
    "here document": (f"curl $URL -d @- <<'EOF'\n{INDENTED}\nEOF", "among other text"),
    "node": (NODE, "a JavaScript value"),
    "quoted reply": (textwrap.indent(INDENTED, "> "), "without the margin"),
    "Docker Compose": (textwrap.indent(INDENTED, "web-1  | "), "without the margin"),
    "line numbers": ("\n".join(f"{n:3} {line}" for n, line in enumerate(INDENTED.split("\n"), 1)), "margin"),
    "JSON log": (json.dumps({"level": "debug", "msg": f"sending {TEXT}"}), "in a log's JSON lines"),
    "CSV cell": ('"' + TEXT.replace('"', '""') + '"', "inside a string"),
    "fetch": (f"await fetch(url, {{ method: 'POST', body: JSON.stringify({NODE}) }})", "a JavaScript value"),
    "requests": (f"requests.post(url=URL, headers={{'api-key': 'sk-secret'}}, json={REQUEST!r})", "call"),
    "SDK log": (
        "[2026-01-02 03:04:05 - openai._base_client:453 - DEBUG] Request options: "
        f"{{'url': '/chat/completions', 'headers': {{'Authorization': 'sk-secret'}}, 'timeout': Timeout(connect=5.0), "
        f"'post_parser': <function parse at 0x7f>, 'json_data': {REQUEST!r}}}\n[DEBUG] Sending (it's slow) {{'a': 1}}",
        "among other text",
    ),
    "LiteLLM log": (
        f"\x1b[92mRequest to litellm:\x1b[0m\n\x1b[92mlitellm.completion({KEYWORDS})\x1b[0m\n"
        f"POST Request Sent from LiteLLM:\ncurl -X POST \\\nhttp://localhost/ \\\n-d '{REQUEST!r}'\n",
        "among other text",
    ),
}


@pytest.mark.parametrize(("text", "words"), SAME_REQUEST.values(), ids=SAME_REQUEST)
def test_a_paste_is_the_same_transcript_as_its_json(load, text, words):
    [clean] = load(TEXT)
    for saved in (text, text.replace("\n", "\r\n").encode("utf-16"), text.encode("utf-8-sig")):
        [pasted] = load(saved)
        assert (pasted.envelope, [message.raw for message in pasted.messages]) == (clean.envelope, MESSAGES)
        assert [found.rule for found in lint(pasted)] == ["unanswered_call"]
        assert (pasted.digest(), words in pasted.taken_as, clean.taken_as) == (clean.digest(), True, "")


OBJECTS = {
    "fragment": ",\n".join(map(json.dumps, MESSAGES)) + ",",
    "openai": f"[{MESSAGES[0]!r}, ChatCompletionMessage(content=None, role='assistant', tool_calls=[Call(id='c1', "
    f"function=Function(arguments='{{}}', name='refund'))]), {MESSAGES[2]!r}]",
    "langchain": "{'messages': [HumanMessage('Hi'), AIMessage(content='', additional_kwargs={}, tool_calls=[{'name': "
    "'refund', 'args': {'n': Decimal('1.5')}, 'id': 'c1', 'type': 'tool_call'}]), HumanMessage(content='Well?')]}",
    "node": "[\n HumanMessage {\n content: 'Hi', name: undefined },\n AIMessage { content: '', tool_calls: "
    "[ { name: 'refund', args: {}, id: 'c1' } ] },\n HumanMessage { content: 'Well?' } ]",
    "pydantic ai": "[ModelRequest(parts=[UserPromptPart(content='Hi', timestamp=datetime.datetime(2026, 1, 2, 3, 4, "
    "tzinfo=datetime.timezone.utc))]), ModelResponse(parts=[ToolCallPart(tool_name='refund', args={}, "
    "tool_call_id='c1')]), ModelRequest(parts=[UserPromptPart(content='Well?')])]",
    "tuples": f"[('user', 'Hi'), {MESSAGES[1]!r}, ('user', 'Well?')]",
    "saved with default=str": json.dumps(
        [MESSAGES[0], f"ChatCompletionMessage(content=None, role='assistant', tool_calls=[{CALL!r}])", MESSAGES[2]]
    ),
    "LangGraph's updates": "\n".join(repr({"node": {"messages": [message]}}) for message in MESSAGES),
    "gemini": "[Content(parts=[Part(text='Hi')], role=<Role.USER: 'user'>), Content(parts=[Part(function_call="
    "FunctionCall(args={}, name='refund'), thought_signature=b'\\x12')], role='model'), "
    'Content(parts=[Part(text="""Well?""")], role="user")]',
}


@pytest.mark.parametrize("text", OBJECTS.values(), ids=OBJECTS)
def test_printed_objects(load, text):
    [transcript] = load(text)
    assert [message.role for message in transcript.messages] == ["user", "assistant", "user"]
    assert [(found.rule, found.call.tool) for found in lint(transcript)] == [("unanswered_call", "refund")]


@pytest.mark.parametrize("quote", ["'", ""], ids=["python", "javascript"])
def test_numbers_and_repeated_keys_survive(load, quote):
    def arguments(text):
        block = f"{{~type~: 'tool_use', ~id~: 'a', ~name~: 'pay', ~input~: {text}}}"
        return load(f"[{{~role~: 'assistant', ~content~: [{block}]}}]".replace("~", quote))[0].calls[0].arguments

    assert arguments("{~é~: -0.10000000000000000000000000000000001}") == '{"é": -0.10000000000000000000000000000000001}'
    assert arguments("{~n~: 1, ~n~: 2}") == '{"n": 1, "n": 2}'


def test_a_log_joins_a_request_to_its_reply(load):
    reply = {"id": "r", "choices": [{"message": {"role": "assistant", "content": "Done."}}]}
    [transcript] = load(f"sent {REQUEST!r}\nRAW RESPONSE:\n{json.dumps(reply)}\nparsed {reply!r}")
    assert [(message.text, message.in_reply) for message in transcript.messages[2:]] == [
        ("Well?", False),
        ("Done.", True),
    ]


@pytest.mark.parametrize("text", [repr([CALL]), f"content=None role='assistant' tool_calls=[{CALL!r}]"])
def test_a_reply_printed_in_part(load, text):
    assert [call.tool for call in load(text)[0].calls] == ["refund"]


def test_a_call_in_the_words_between_values_is_said_to_be_unread(load):
    [transcript] = load(f"sent {REQUEST!r}\ngot tool_call_id='c9' back")
    assert [found.rule for found in lint(transcript) if "line 2" in found.cause] == ["unread_content"]


def test_nested_dumps_cannot_grow_without_end(load):
    with pytest.raises(UnreadableError):
        load("[{'role': 'user', 'content': " + "json.dumps(" * 40 + "'\"'" + ")" * 40 + "}]")


def test_no_break_spaces_are_spaces_only_where_they_have_replaced_the_layout(load):
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": '{"n": 1}'}}
    messages = [{"role": "user", "content": "10\xa0€"}, {"role": "assistant", "tool_calls": [call]}]
    text = json.dumps(messages, indent=2, ensure_ascii=False)
    assert load(text.replace(" ", "\xa0"))[0].calls[0].arguments == '{"n": 1}'
    assert load(f"```json\n{text}\n```")[0].messages[0].text == "10\xa0€"


def test_what_a_log_holds_unread_is_said(load):
    [transcript] = load(f"sent {REQUEST!r}\nthen {{'messages': [{{'role': oops}}]}}")
    assert "line 2" in lint(transcript)[-1].cause


DAMAGED = [
    ("[\n ...\n" + TEXT[TEXT.index("[") + 1 : -1], r"line 2, column 2: .* says \.\.\."),
    (f"{json.dumps(MESSAGES[0])},\n...\n{json.dumps(MESSAGES[2])}", r"line 2, .* says \.\.\."),
    ("[ { role: 'assistant', tool_calls: [ [Object] ] } ]", r"\[Object\].*JSON.stringify"),
    ("[ { role: 'user', content: 'a' }, ... 4 more items ]", "4 more items"),
    (INDENTED.replace('\\"', '"'), "lost their backslashes"),
    (INDENTED.replace("\\n", "\n"), "broken over two lines"),
    (TEXT.replace('"role"', "“role”"), "typographic"),
    (repr(REQUEST)[:-20], "cut short"),
    (TEXT[:-20], "cut short"),
    (TEXT[TEXT.index('"content"') - 4 :], "start is cut off"),
    ("[{'role': 'user', 'content': question}]", "the name question"),
    ("curl $URL -d @body.json", "give that file"),
    ('data: {"choices": [{"delta": {"content": "1\n\ndata: {"choices": []}\n', "event 1 of the stream is damaged"),
    (TEXT.replace('"', "&quot;"), "HTML entities"),
    (INDENTED.replace('"gpt-4o",', '"gpt-4o"').replace('"user",', '"user"'), "a comma is missing"),
    ("Nothing to see here.", "not valid JSON"),
    ("x " + "[" * 300, "200 levels"),
]


@pytest.mark.parametrize(("text", "words"), DAMAGED, ids=[words for _, words in DAMAGED])
def test_damage_is_named(load, text, words):
    with pytest.raises(UnreadableError, match=words):
        load(text)


def test_nothing_is_run(load, tmp_path):
    with pytest.raises(UnreadableError, match="nothing pasted is run"):
        load(f"[{{'role': 'user', 'content': open({str(tmp_path / 'ran')!r}, 'w')}}]")
    assert list(tmp_path.iterdir()) == []


def test_a_long_paste_is_refused_unparsed(load):
    with pytest.raises(UnreadableError, match="past 5 MB, only JSON"):
        load(repr([{"role": "user", "content": "x" * pastes.MAX_BYTES}]))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text())
@example(text="[^")
def test_any_text_survives_each_way_of_pasting(load, text):
    messages = [{"role": "user", "content": text}]
    dumped = json.dumps(messages, ensure_ascii=False)
    bare_keys = dumped.replace('"role"', "role", 1)
    curl = f"curl $URL -d {shlex.quote(json.dumps(messages))}"
    for pasted in (
        repr(messages),
        f"got: {messages!r}",
        f"```\n{dumped[:-1]},]\n```",
        json.dumps(dumped),
        bare_keys,
        curl,
    ):
        assert [message.text for message in load(pasted)[0].messages] == [text], pasted


SPLINTERS = st.sampled_from(
    [*"[]{}()'\"`\\,:=#\n\0", "", "...", "/*", "```", "\ndata: ", "\ncurl ", "1e999", "x(y=", "<a>"]
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.sampled_from([text for text, _ in SAME_REQUEST.values()] + list(OBJECTS.values())),
    st.lists(st.tuples(st.integers(0, 900), st.integers(0, 30), SPLINTERS), min_size=1, max_size=3),
)
def test_a_spoilt_paste_is_read_or_refused(load, text, cuts):
    for start, length, splinter in cuts:
        start %= len(text) + 1
        text = text[:start] + splinter + text[start + length :]
    try:
        transcripts = load(text)
    except UnreadableError as error:
        assert str(error)
    else:
        assert all(len(each.digest()) == 64 and isinstance(lint(each), list) for each in transcripts)
