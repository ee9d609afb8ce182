import json
import re
from decimal import Decimal

import pytest

from loops.core.completion import AnsweredCall, AssistantTurn, Picture, StaffTurn, ToolSpec, UserTurn
from loops.providers import Conversation, Model, wire_id
from loops.providers.profiles import PROFILES
from tests.providers.loopback import as_its_own

ECHO = ToolSpec("echo", "Repeat.", {"type": "object", "properties": {"n": {"type": "number"}}})
ASK = UserTurn("Hello")


def model(**options):
    return Model("m", base_url="http://localhost", **options)


def answered(call_id="a", arguments='{"n":  1.10}'):
    return AnsweredCall(call_id, "echo", arguments, f"result of {call_id}")


def request(*turns, first=True, tools=(ECHO,), **options):
    conversation = Conversation(model(**options), "Be brief.", tools, "hash")
    for turn in turns:
        conversation.add(as_its_own(conversation, turn))
    return json.loads(conversation.body(first=first).decode(), parse_float=Decimal)


def test_a_deepseek_round():
    call = {"id": "a", "type": "function", "function": {"name": "echo", "arguments": '{"n":  1.10}'}}
    assert request(ASK, AssistantTurn(None, (answered(),))) == {
        "model": "m",
        "thinking": {"type": "disabled"},
        "user_id": "hash",
        "tools": [{"type": "function", "function": vars(ECHO)}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "a", "content": "result of a"},
        ],
    }


def test_thinking_sends_reasoning_on_every_assistant_message():
    turns = ASK, AssistantTurn(None, (answered(),), " why\n"), AssistantTurn("Done."), ASK, ASK
    sent = request(*turns, thinking=True, reasoning_effort="max")
    assert [m["reasoning_content"] for m in sent["messages"] if m["role"] == "assistant"] == [" why\n", ""]
    assert (sent["thinking"], sent["reasoning_effort"]) == ({"type": "enabled"}, "max")


@pytest.mark.parametrize(
    "profile, echoed",
    [
        ("openai", set()),
        ("groq", set()),
        ("mistral", set()),
        ("gemini", {"extra_content"}),
        ("openrouter", {"extra_content", "reasoning_details"}),
        ("generic", {"extra_content", "reasoning_details", "reasoning_content"}),
    ],
)
def test_each_server_gets_back_only_what_it_takes(profile, echoed):
    opaque = {"extra_content": {"sign": 1}, "reasoning_details": [{"data": "x"}], "reasoning_content": "why"}
    message = json.dumps({**opaque, "content": "stale", "tool_calls": [{}, {"extra_content": {"sign": 2}}]})
    turn = AssistantTurn("Text", (answered("a"), answered("b")), "why", message)
    sent = request(ASK, turn, profile=profile, thinking=True)
    assistant = sent["messages"][2]
    signs = [call.get("extra_content") for call in assistant.pop("tool_calls")]
    assert assistant == {"role": "assistant", "content": "Text", **{name: opaque[name] for name in echoed}}
    assert signs == [None, {"sign": 2} if echoed else None]
    assert set(sent) == {"model", "messages", "tools"}


@pytest.mark.parametrize("text", ['{"n": ', "null", "", "[1]", '{"n": "\\ud800"}'])
def test_unusable_arguments_do_not_poison_a_local_servers_history(text):
    def sent(profile):
        messages = request(ASK, AssistantTurn(None, (answered(arguments=text),)), profile=profile)["messages"]
        return messages[2]["tool_calls"][0]["function"]["arguments"]

    assert (sent("generic"), sent("deepseek")) == ("{}", text)


def test_mistral_gets_no_user_message_straight_after_a_result():
    def roles(profile):
        return [m["role"] for m in request(AssistantTurn(None, (answered(),)), ASK, ASK, profile=profile)["messages"]]

    assert roles("mistral")[2:] == ["tool", "assistant", "user", "user"]
    assert roles("deepseek")[2:] == ["tool", "user", "user"]


@pytest.mark.parametrize(
    "options, first, later",
    [
        ({"tool_choice": "none"}, "none", "none"),
        ({"tool_choice": "none", "tools": ()}, None, None),
        ({"tool_choice": "required"}, "required", None),
        ({"tool_choice": "echo"}, {"type": "function", "function": {"name": "echo"}}, None),
        ({"tool_choice": "echo", "api": "responses"}, {"type": "function", "name": "echo"}, None),
    ],
)
def test_only_the_first_request_is_forced(options, first, later):
    assert [request(ASK, first=flag, **options).get("tool_choice") for flag in (True, False)] == [first, later]


def test_settings_take_each_servers_names():
    options = {"stream": True, "max_tokens": 9, "extra_body": {"temperature": Decimal("0.10")}, "tools": ()}
    openai = request(profile="openai", **options)
    assert (openai["max_completion_tokens"], openai["stream_options"]) == (9, {"include_usage": True})
    assert set(request(profile="mistral", **options)) == {"model", "messages", "stream", "max_tokens", "temperature"}
    assert str(openai["temperature"]) == "0.10"
    sealed = request(profile="openai", api="responses", **options)
    assert (sealed["max_output_tokens"], sealed["store"], "user" in sealed) == (9, False, False)


def test_a_responses_round_is_regrouped():
    thought, search = {"type": "reasoning", "id": "r", "content": []}, {"type": "web_search_call", "id": "w"}
    items = [thought, {"type": "function_call", "id": "i1"}, {"type": "message"}, search, {"type": "function_call"}]
    turn = AssistantTurn("Looking.", (answered("a", "{}"), answered("b", "{}")), "why", json.dumps(items))
    sent = request(ASK, turn, api="responses", thinking=True, web_search=True)
    assert sent["input"][2:] == [
        thought,
        search,
        {"type": "message", "role": "assistant", "content": "Looking."},
        {"type": "function_call", "id": "i1", "call_id": "a", "name": "echo", "arguments": "{}"},
        {"type": "function_call", "call_id": "b", "name": "echo", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "result of a"},
        {"type": "function_call_output", "call_id": "b", "output": "result of b"},
    ]
    assert sent["tools"] == [{"type": "function", "strict": False, **vars(ECHO)}, {"type": "web_search"}]
    assert (sent["reasoning"], sent["user"]) == ({"effort": "high"}, "hash")
    assert request(api="responses")["reasoning"] == {"effort": "none"}


def test_reasoning_from_a_chat_round_reaches_the_responses_api():
    turn = AssistantTurn(None, (answered(),), "why", '{"role": "assistant"}')
    assert request(turn, api="responses", thinking=True)["input"][1]["content"][0]["text"] == "why"


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("message", ["[1]", "null", "", '{"tool_calls": 3}', "[" * 5000], ids=lambda text: text[:9])
def test_a_foreign_message_adds_nothing(api, message):
    def sent(message):
        return request(AssistantTurn("Hi", (answered(),), None, message), profile="generic", api=api)

    assert sent(message) == sent("{}")


def test_any_text_gives_a_body_that_servers_can_read():
    assert request(UserTurn('é\x00\ud800"]}'))["messages"][1]["content"] == 'é\x00\ufffd"]}'


def test_the_prefix_never_changes_and_size_counts_bytes():
    conversation = Conversation(model(), "", [ECHO], "hash")
    conversation.add(ASK)
    before, size = conversation.body(first=False), conversation.size
    conversation.add(AssistantTurn("é" * 100))
    after = conversation.body(first=False)
    assert after.startswith(before[:-2])
    assert conversation.size - size == len(after) - len(before) > 200


@pytest.mark.parametrize("ids", [["a"], ["b", "b"], [""]])
def test_a_history_with_bad_ids_is_never_sent(ids):
    with pytest.raises(ValueError, match="non-empty and unique"):
        request(AssistantTurn(None, (answered("a"),)), AssistantTurn(None, tuple(map(answered, ids))))


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize(
    "call_id", [None, "", " ", "a\x00", "\ud800", pytest.param("x" * 100_001, id="huge"), "takenTAKE"]
)
def test_an_unusable_id_gets_an_alias(profile, call_id):
    alias = wire_id(model(profile=profile), call_id, {"takenTAKE"})
    assert re.fullmatch("[A-Za-z0-9]{9}", alias)
    assert alias != call_id


def test_an_id_is_kept_where_its_server_takes_it():
    def keepers(call_id):
        return {profile for profile in PROFILES if wire_id(model(profile=profile), call_id, ()) == call_id}

    assert keepers("abcDEF123") == set(PROFILES)
    assert keepers("functions.echo:0") == set(PROFILES) - {"mistral", "anthropic"}
    assert keepers("x" * 41) == set(PROFILES) - {"mistral", "openai"}
    assert keepers("call_1__thought__" + "c2ln/+" * 800) == {"generic", "gemini", "groq", "openrouter"}


PHOTO = Picture("image/png", "cGl4ZWxz" * 100)
AS_URL = f"data:image/png;base64,{PHOTO.data}"


@pytest.mark.parametrize(
    "api, part",
    [
        ("chat", {"type": "image_url", "image_url": {"url": AS_URL}}),
        ("responses", {"type": "input_image", "image_url": AS_URL, "detail": "auto"}),
        ("messages", {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PHOTO.data}}),
    ],
)
def test_a_picture_goes_in_the_formats_own_form_and_is_not_counted(api, part):
    seeing = Conversation(model(api=api, vision=True), "", [], "")
    seeing.add(UserTurn("Look.", (PHOTO,)))
    sent = json.loads(seeing.body(first=True))
    assert part in (sent.get("messages") or sent["input"])[0]["content"]
    assert seeing.size < len(PHOTO.data)
    blind = json.dumps(request(UserTurn("Look.", (PHOTO,)), api=api))
    assert (PHOTO.data in blind, "cannot see" in blind) == (False, True)


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_no_request_ends_on_what_staff_said_and_the_prefix_stays(api):
    turns = ASK, AssistantTurn(None, (answered(),)), StaffTurn("dana", "We are on it.")
    waiting = request(*turns, api=api)["messages"]
    assert [message["role"] for message in waiting[-2:]] == ["assistant", "user"]
    assert "dana, a member of staff" in json.dumps(waiting[-2])
    assert request(*turns, AssistantTurn("Done."), api=api)["messages"][:-1] == waiting
