import pytest

from loops.transcripts.own_words import own_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<environment_context>\n<cwd>/repo</cwd>\n</environment_context>", ""),
        ("# AGENTS.md instructions for /repo\n\n<INSTRUCTIONS>Be brief.</INSTRUCTIONS>", ""),
        ("<system-reminder>Be brief.</system-reminder>\nFix it", "Fix it"),
        ("<user_info>Linux</user_info><user_query>\nFix it\n</user_query>", "Fix it"),
        (
            "<command-message>go</command-message>\n<command-name>/go</command-name><command-args>x</command-args>",
            "/go x",
        ),
        ("# Context from my IDE setup:\n\n## My request for Codex:\nFix it", "Fix it"),
        ("<div>Hi</div> is not centred", "<div>Hi</div> is not centred"),
        ("<my-widget> never renders", "<my-widget> never renders"),
    ],
)
def test_what_an_agent_adds_is_left_out(text, words):
    assert own_words(text) == words
