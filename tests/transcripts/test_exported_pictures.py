"""An export leaves pictures out, and says so in the file."""

import pytest

from loops.core.masking import Mask
from loops.replay.export_pytest import as_test
from loops.replay.export_request import as_request
from loops.replay.sendable import main_conversation
from loops.runner import agent_registry
from loops.transcripts import lint
from tests.support.transcripts import imported, says, user

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cGljdHVyZQ=="}}
NOTE = "[A picture or file is left out here, since it cannot be masked.]"


def test_a_request_says_where_an_imports_pictures_stood(engine, load):
    with_words = {"role": "user", "content": [{"type": "text", "text": "Look."}, PICTURE]}
    task = imported(with_words, says("A dent."), {"role": "user", "content": [PICTURE]}, says("Another."))
    request = as_request(task, main_conversation(task), Mask())
    assert [message["content"] for message in request["messages"]] == [f"Look.\n{NOTE}", "A dent.", NOTE, "Another."]
    assert lint(load(request)[0]) == []


@pytest.mark.parametrize("picture", ["none", "imported", "attached"])
def test_a_test_says_that_it_lacks_the_pictures(engine, bank, picture):
    task = imported({"role": "user", "content": [PICTURE]} if picture == "imported" else user("Hi."), says("Hello."))
    if picture == "attached":
        task.messages.update(attachments='[{"name": "dent.png", "media_type": "image/png", "size": 7, "digest": "d"}]')
    source = as_test(task, main_conversation(task), Mask(), agent_registry.agents()["shop"], ("agents", "shop"))
    assert ("pictures and files are left out" in source) == (picture != "none")
