"""A key beside a conversation is removed whatever service it is named after."""

import pytest

from loops.ingest.credentials import REMOVED, entry_without_credentials, without_credentials


@pytest.mark.parametrize("name", ["OPENAI_KEY", "my_gateway_key", "gatewayKey", "x-portkey-virtual-key"])
def test_a_key_is_removed(name):
    assert without_credentials({"env": {name: "0a1b"}}) == {"env": {name: REMOVED}}
    assert entry_without_credentials({"type": "session", name: "0a1b"})[name] == REMOVED


def test_a_key_is_removed_from_printed_settings():
    assert "0a1b" not in without_credentials({"env": str({"OPENAI_KEY": "0a1b"})})["env"]


def test_what_is_no_credential_is_kept():
    settings = {"prompt_cache_key": "a", "idempotencyKey": "b", "output_key": "c", "monkey": "d"}
    assert without_credentials(settings) == settings
