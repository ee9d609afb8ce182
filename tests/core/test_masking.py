import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loops.core import jsontext
from loops.core.masking import DEFAULT, HIDDEN, Mask
from loops.core.results import MAX_MESSAGE, failure
from loops.core.shortening import LEFT_OUT, shortened, title_of
from tests.support.shared import DATA, needs_shared


def test_a_value_is_hidden_under_its_name_and_where_it_is_echoed():
    text = '{"payee": {"iban": "DE02 1203", "name": "Shop"}, "pin": 7, "amount": 1.10}'
    mask = DEFAULT.learn(["iban", "pin"], text)
    assert mask.json(text) == f'{{"payee": {{"iban": "{HIDDEN}", "name": "Shop"}}, "pin": "{HIDDEN}", "amount": 1.10}}'
    assert mask.text("Paid 7 to de02 1203.") == f"Paid 7 to {HIDDEN}."
    assert Mask.load(mask.dump()) == mask


def test_broken_arguments_are_masked_too():
    mask = Mask().learn(["iban"])
    assert "DE02" not in mask.json('{"iban": "DE02 12')
    twice = '{"iban": "first-one", "iban": "second-one"}'
    assert mask.learn((), twice).text("first-one second-one") == f"{HIDDEN} {HIDDEN}"


def test_text_with_nothing_to_hide_is_untouched():
    assert Mask().learn(["iban"]).json('{ "a":1e2 }') == '{ "a":1e2 }'


def test_a_short_value_is_hidden_only_as_a_word():
    assert Mask().learn(["cvc"], '{"cvc": 123}').text("123 of 91234") == f"{HIDDEN} of 91234"


@given(st.text(st.characters(exclude_characters="•"), min_size=6), st.text())
def test_no_spelling_of_a_value_survives(secret, around):
    mask = Mask().learn(["secret"], jsontext.dumps({"secret": secret}))
    assert secret not in mask.text(f"{around}•{secret}•")
    assert secret not in jsontext.loads(mask.json(jsontext.dumps([f"{around}•{secret}"])))[0]


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_json_that_a_tool_returns_as_text_is_masked_too(depth):
    text = '{"iban": "DE02 1203", "pin": 7, "name": "first"}\n{"iban": "FR76 3000", "name": "second"}'
    for _ in range(depth):
        text = jsontext.dumps({"result": text})
    mask = Mask().learn(["iban", "pin"], text)
    assert not re.search("DE02|FR76|7", mask.json(text) + mask.text("It is de02 1203, or FR76 3000."))
    assert re.search("first.*second", mask.json(text))


def test_an_amount_stays_readable_though_a_secret_equals_it():
    arguments = '{"cvc": "250", "card": 41111111111, "amount": 250.0, "again": 41111111111}'
    mask = DEFAULT.learn(["cvc", "card"], arguments).for_write([jsontext.loads(arguments)], subject=None)
    assert jsontext.loads(mask.json(arguments)) == {"cvc": HIDDEN, "card": HIDDEN, "amount": 250, "again": HIDDEN}
    assert mask.text("Refund $250 to 41111111111") == f"Refund $250 to {HIDDEN}"
    assert Mask().learn(["cvc"], '{"cvc": 123}').text("$123.45 or $1,123") == "$123.45 or $1,123"


@given(st.sets(st.text("abİΣς", min_size=6, max_size=8), min_size=1, max_size=20), st.lists(st.integers(0, 19)))
def test_each_of_many_values_is_found_in_any_letter_case(values, picks):
    echoed = [sorted(values)[pick % len(values)].replace("a", "A") for pick in picks]
    assert Mask(frozenset("f"), frozenset(values)).text(", ".join(echoed)) == ", ".join([HIDDEN] * len(picks))


@given(st.integers(150, 205), st.sampled_from([" ", "\n", "\t", "  "]))
def test_a_title_shows_no_part_of_a_value_wherever_it_is_cut(before, gap):
    secret = gap.join(["4111", "5222", "6333", "7444"])
    mask = Mask().learn(["card"], json.dumps({"card": secret}))
    shown = mask.text(title_of(f"{'x' * (before % 7 + 1)} {'the my ' * (before // 7)}{secret} thanks"))
    assert "the my" in shown and not any(map(str.isdigit, shown))


@pytest.mark.parametrize("start", ['{"cvv": 123} ' + "x" * 168, "Hello," + " " * 778])
def test_a_title_that_masking_lengthens_or_blanks_shorten_shows_no_part_of_a_value(start):
    mask = Mask().learn(["card", "cvv"], '{"card": "4111 5222 6333 7444"}')
    shown = mask.text(title_of(f"{start} 4111 5222 6333 7444 thanks"))
    assert HIDDEN in shown and not any(map(str.isdigit, shown))


def test_a_result_that_looks_like_our_error_keeps_the_order_of_its_fields():
    result = {"pin": "42", "error": {"message": "m", "code": "X"}, "ok": False}
    shown = Mask().learn(["pin", "code"]).value(result)
    assert json.dumps(shown) == json.dumps(result | {"pin": HIDDEN})


IBAN, CARD = "DE00123456780000000001", "4000056655665556"
SPELLINGS = [
    str({"iban": IBAN, "name": "O'Neil"}),
    f"Account(name='Shop', iban='{IBAN}')",
    f"Account(iban=SecretStr('{IBAN}'))",
    str({"iban": ["x", {"number": IBAN}]}),
    f"bank=N1 IBAN={IBAN}.",
    f"https://bank.example/?iban={IBAN}&page=2",
    f'<account iban="{IBAN}"/>',
    f"name: Shop\niban: {IBAN}\n",
    "iban=" + " ".join(re.findall(".{1,4}", IBAN)) + " is the account",
    f"{{'iban': '{IBAN}",
    f"name:Shop iban:{IBAN}",
]


@pytest.mark.parametrize("text", SPELLINGS)
@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_name_is_recognised_however_it_is_printed(text, depth):
    for _ in range(depth):
        text = json.dumps({"data": text})
    assert not re.search("DE00|0000", Mask().learn(["iban"]).shown(text))
    assert Mask().learn(["iban"], text).text(f"It goes to {IBAN}, as asked.") == f"It goes to {HIDDEN}, as asked."


@pytest.mark.parametrize("number", ["123 45 6789", "+44 20 7946 0958", "06 12 34 56 78"])
def test_a_number_in_groups_is_one_value(number):
    text = f"id={number} since 2020"
    assert Mask().learn(["id"]).text(text) == f"id={HIDDEN} since 2020"
    assert Mask().learn(["id"], text).values == {number}


@given(st.lists(st.sampled_from(["", " ", "-", "\xa0", "\n"]), min_size=21, max_size=21), st.booleans())
def test_a_long_value_is_recognised_with_other_spaces_and_hyphens(gaps, is_stored_spaced):
    spaced = "".join(character + gap for character, gap in zip(IBAN, [*gaps, ""], strict=True))
    stored, echoed = (spaced, IBAN) if is_stored_spaced else (IBAN, spaced)
    assert Mask().learn(["iban"], json.dumps({"iban": stored})).text(f"To {echoed}.") == f"To {HIDDEN}."


def test_many_values_are_found_as_a_few_are():
    values = [f"DE{number:020}" for number in range(300)]
    mask = Mask().learn(["iban"], json.dumps({"iban": values}))
    assert mask.text(f"{values[7].lower()}, {values[299][:4]} {values[299][4:]}, DE9") == f"{HIDDEN}, {HIDDEN}, DE9"


@pytest.mark.parametrize("secret", [CARD, "4000 0566 5566 5556", "7 Elm Row in Ely"])
def test_no_cut_shows_a_part_of_a_value(secret):
    knowing = DEFAULT.learn(["where"], json.dumps({"where": secret}))
    for mask in [knowing] if "Elm" in secret else [knowing, DEFAULT]:
        for inside in range(3, len(secret) - 2):
            filler = ("x " * 3000)[: MAX_MESSAGE - inside - 1] + " "
            cuts = [
                failure("DECLINED", f"{filler}{secret} was declined.").text,
                shortened(f"{filler}{secret}{filler}{filler}", 2 * MAX_MESSAGE),
                shortened(f"{filler}{filler}{secret} {filler}", 2 * MAX_MESSAGE),
            ]
            if mask is knowing:  # As the last release stored it.
                error = {"code": "DECLINED", "message": f"{filler}{secret}"[:MAX_MESSAGE]}
                cuts.append(json.dumps({"ok": False, "error": error}))
            for cut in cuts:
                assert not re.search("400|566|556|Elm|Row|Ely", re.sub(LEFT_OUT, "", mask.shown(cut))), inside


@pytest.mark.parametrize(
    "text",
    [
        "My card is 4000056655665556.",
        "4000 0566 5566 5556 12/28 123",
        "exp 12/28 5555-5555-5555-4444",
        "Amex 3782 822463 10005",
        "It is 4000.0566.5566.5556.",
        "3782.822463.10005 and 4000.0566.5566.5556.12.28",
        *(gap.join(["4000", "0566", "5566", "5556"]) for gap in ("  ", " - ", "\u2011", "\u2013", "\u202f")),
        "2223003122003222,6011111111111117,3566002020360505,36227206271667,6200000000000005,4222222222222",
        json.dumps({"text": "Card:\n4000056655665556", "as a number": 4000056655665556}),
    ],
)
def test_a_card_number_is_hidden_with_no_declaration(text):
    assert not re.search(r"\d{4}", DEFAULT.shown(text))


@pytest.mark.parametrize(
    "text",
    [
        '{"password": "hunter2"}',
        '{"dbPassword": "hunter2", "password": ""}',
        '{"password": "hunter2", "password": null}',
        "{'X-Api-Key': 'hunter2'}",
        '{"client_secret": ["hunter2"]}',
        "OPENAI_API_KEY=hunter2 python agent.py",
        "Authorization: Bearer hunter2",
        "My password: hunter2.",
        "password:hunter2 cvv:123",
        '{"access_token": "hunter2',
        '{"password_confirmation": "hunter2"}',
        "passwordConfirmation=hunter2&password2=123",
        '{"proxy_authorization": "Basic hunter2"}',
        "{'proxyAuthorization': 'hunter2'}",
        "OPENAI_KEY=hunter2",
        '{"secret": {"tags": {"a": 1}, "value": "hunter2"}}',
        '{"secrets": [{"name": "db", "value": "hunter2"}]}',
        json.dumps({"data": json.dumps({"password": {"old": "123", "new": "hunter2"}}, indent=1)}),
        "Login(password=Secret(value='hunter2'))",
        '{"Authorization": {"value": "Bearer hunter2"}}',
        "password=hunter2,123",
        '{"cardNumber": "hunter2", "cvv": 123}',
    ],
)
def test_a_field_that_is_named_like_a_secret_is_hidden_with_no_declaration(text):
    assert not re.search("hunter|123", DEFAULT.shown(text))
    assert DEFAULT.learn((), text).text("So it is Hunter2!") == f"So it is {HIDDEN}!"


@pytest.mark.parametrize(
    "text",
    [
        "Order 9000000000000001 has no issuer, and 4000056655665557 the wrong check digit.",
        "At 1750000000000 ms, 0.4000056655665556 of it, hash a4000056655665556b.",
        "Pay to DE89 4000 0566 5566 5556 00, for the goods 4006381333955.",
        '{"has_password": true, "password_reset": "sent", "max_tokens": 9, "prior_authorization": "PA-1"}',
        '{"properties": {"password": {"type": "string"}}, "authorization": {"id": "a1", "amount": 5}}',
        'client = Client(api_key=os.environ["KEY"], password=password); secret = load(); input("Password: ")',
        'api_key=$OPENAI_KEY, Authorization: Bearer <token>, "api_key": "****"',
        "/etc/passwd:12:root, arn:aws:secretsmanager:eu:1:secret:db1",
        '{"authorization": {"value": "500", "currency": "EUR"}, "secret": {"name": "db"}, "value": "kept"}',
        "At 4000.0566 5566.5556, in version 1.4000.0566.5566.5556.",
        "Forgot your password: click here. The secret: be kind.",
    ],
)
def test_what_only_looks_like_a_secret_stays_readable(text):
    assert (DEFAULT.shown(text), DEFAULT.learn((), text)) == (text, DEFAULT)


@pytest.mark.parametrize("secret", ["a,b", "x,yz12", "ab;cd&ef", "ab)cd"])
@pytest.mark.parametrize("rest", ["", ", then", ",user=kim", "&user=kim", ")", "."])
def test_an_unquoted_value_is_hidden_with_its_punctuation_and_no_further(secret, rest):
    assert DEFAULT.text(f"password={secret}{rest}") == f"password={HIDDEN}{rest}"


def test_of_an_object_under_a_secrets_name_only_the_secret_is_hidden():
    assert DEFAULT.value({"secret": {"name": "db", "value": "pw"}}) == {"secret": {"name": "db", "value": HIDDEN}}
    assert DEFAULT.hides_path(["secrets", 0, "value"], "pw")
    assert not DEFAULT.hides_path(["secret", "name"], "db") and not DEFAULT.hides_path(["value"], "pw")


def test_a_stream_holds_back_the_start_of_a_dotted_card_number():
    assert DEFAULT.unfinished("It is 4000.0566.55") == "It is "


def test_neither_a_guess_nor_a_customers_word_hides_what_a_write_will_do():
    arguments = {"order_id": f"A-{CARD}", "payee": "Acme Ltd", "amount": 4111111111111111, "to": "5555555555554444"}
    mask = DEFAULT.learn(["iban"]).hear('My password="Acme Ltd" and iban="Acme Ltd"').learn((), json.dumps(arguments))
    assert set(mask.value(arguments).values()) == {HIDDEN, f"A-{HIDDEN}"}
    assert mask.for_write([arguments], "order_id").value(arguments) == arguments | {"to": HIDDEN}


@given(st.lists(st.sampled_from([*"\"'\\{}[](),:= \n…", "password", "iban", "ab1", CARD]), max_size=30).map("".join))
def test_masked_json_stays_json_whatever_its_strings_hold(text):
    document = json.dumps({"data": [text]})
    shown = json.loads(DEFAULT.learn(["iban"], document, text).shown(document))
    assert isinstance(shown["data"][0], str)


@pytest.mark.parametrize(
    "piece",
    ["secret={", ",/secret=a.b", "password=a.b(", "password:", "password=[", 'password=" ', "4 ", "\\", "a... "],
)
def test_a_text_that_repeats_one_awkward_piece_is_read_to_its_end(piece):
    """Read again from each name, this would take hours."""
    text = f"secret={'a' * 5000}1 password=[{piece * (200_000 // len(piece))} x, {CARD}"
    assert CARD not in DEFAULT.hear(text).text(text.replace("password=[", "", 1))


@needs_shared
def test_the_guesses_flag_nothing_in_real_transcripts():
    """These hold no secret, but hundreds of long numbers, source code, and talk of keys and passwords."""
    files = [path for path in DATA.rglob("*") if path.suffix in (".json", ".jsonl", ".sse", ".traj", ".har")]
    texts = {path.name: path.read_text(errors="replace") for path in files}
    assert len(files) > 200 and [name for name, text in texts.items() if DEFAULT.text(text) != text] == []
