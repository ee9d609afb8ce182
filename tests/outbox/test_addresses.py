import pytest
from hypothesis import given
from hypothesis import strategies as st

from loops.outbox.addresses import Channel, read_addresses, read_keys


def test_names_hold_no_secret_and_tell_addresses_apart():
    hooks = read_addresses(Channel.WEBHOOK, "https://u:hush@a.example/hush?k=hush,\n https://a.example/2 x=http://b:81")
    assert [hook.name for hook in hooks] == ["https://a.example", "https://a.example #2", "x=http://b:81"]
    assert hooks[0].url == "https://u:hush@a.example/hush?k=hush"
    chats = read_addresses(Channel.NOTIFICATION, "*=slack://hush/B/C mailto://hush@mail.example?to=a@b.c,d@e.f")
    assert [(chat.team, chat.name) for chat in chats] == [("*", "*=slack://"), ("", "mailto://")]
    assert "hush" not in repr(hooks + chats)


@pytest.mark.parametrize(
    "entry", ["hush", "ftp://hush", "https:///hush", "https://a:hush/", "a/b=https://hush", "http://a/hush,b=http://c"]
)
def test_a_bad_address_is_named_by_its_place_only(entry):
    with pytest.raises(ValueError, match="COUNTERSIGN_WEBHOOK_URLS: address 2 ") as raised:
        read_addresses(Channel.WEBHOOK, f"https://fine.example {entry}")
    assert "hush" not in str(raised.value)


@given(st.lists(st.sampled_from(["http://", "a", "b=", "*=", " ", ":", "/", "@", "[", "é", ",", "1"])).map("".join))
def test_any_text_is_refused_by_name_or_gives_distinct_names(text):
    try:
        names = [address.name for address in read_addresses(Channel.WEBHOOK, text)]
    except ValueError as error:
        assert str(error).startswith("COUNTERSIGN_WEBHOOK_URLS: address ")
    else:
        assert len(set(names)) == len(names) == len(set(text.split()))


@pytest.mark.parametrize("secrets", [[], ["whsec_c2hvcnQ="], ["not Base64 at all, and quite long too"], ["é"]])
def test_a_missing_or_weak_secret_says_how_to_make_one(secrets):
    with pytest.raises(ValueError, match="openssl rand"):
        read_keys(secrets, needed=True)
