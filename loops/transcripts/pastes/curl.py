"""The body of a curl command, as a shell or a browser's "Copy as cURL" writes it. Its headers are never kept."""

import re
import shlex
from collections.abc import Iterator

from loops.transcripts.pastes import literals
from loops.transcripts.pastes.scanning import Found
from loops.transcripts.pastes.tokens import Damage
from loops.transcripts.source import UnreadableError

_DATA = ("-d", "--data", "--data-raw", "--data-binary", "--data-ascii", "--json")
_QUOTED = r"""\$'(?:[^'\\]++|\\.)*+'?|'[^']*+'?|"(?:[^"\\]++|\\.)*+"?|\\."""
_COMMAND = re.compile(rf"(?:{_QUOTED}|[\^`]\n++|[^\n])*+", re.DOTALL)
# Windows' cmd escapes its quotes with carets. After a shell's opening quote, the same two characters are only text.
_WRITTEN_FOR_CMD = re.compile(r"""(?:[^']|\b'\b){0,198}?\^\"""")
_CMD_COMMAND = re.compile(r"(?:\^\n++|[^\n])*+")
_PIECE = re.compile(_QUOTED, re.DOTALL)
_PRINTED_BODY = re.compile(r"-d '\{'\w+':")  # LiteLLM prints a repr between quotes, which no shell would take.
_APOSTROPHE = re.compile(r"\w'\w")
_LONGEST_REST = 20_000


def end_of(text: str, start: int) -> int:
    """Where the command that begins at `start` ends, after its quotes and continued lines."""
    command = _CMD_COMMAND if _WRITTEN_FOR_CMD.match(text, start) else _COMMAND
    found = command.match(text, start)
    return max(found.end() if found else 0, start + 1)


def bodies(command: str) -> list[Found]:
    if _PRINTED_BODY.search(command):
        return []
    words = _words(command)
    address = next((word for word in words if word.startswith(("http://", "https://"))), "")
    found = []
    for body in _data_arguments(words):
        if body.startswith("@") and body != "@-":
            error = UnreadableError(f"a curl command that sends the file {body[1:80]}: give that file")
            found.append(Found(None, "", damage=error))
            continue
        try:
            value, _ = literals.parse(body or "?", {})
            found.append(Found(value, "a curl command", address=address))
        except Damage as damage:
            # Without any quote, the shell has eaten them. An apostrophe ends the body early. Either way, the text
            # itself is worth a scan.
            if '"' in body and not _APOSTROPHE.search(command):
                found.append(Found(None, "", damage=UnreadableError(f"in the curl command's body, {damage}")))
    return found


def _data_arguments(words: list[str]) -> Iterator[str]:
    """The value of each option that gives a body, as `-d VALUE`, `-d{...}` or `--data=VALUE`."""
    for word, following in zip(words, [*words[1:], ""], strict=True):
        name, equals, value = word.partition("=")
        if word in _DATA:
            yield following.strip()
        elif word.startswith("-d{"):
            yield word.removeprefix("-d").strip()
        elif equals and name in _DATA:
            yield value.strip()


def _words(command: str) -> list[str]:
    """Split a command into words, as a shell would.

    shlex does not know `$'...'`, and takes quadratic time over a long word, so whatever is quoted is first set aside.
    """
    if _WRITTEN_FOR_CMD.match(command):
        command = re.sub(r"\^\n\n|\^(.)", _caret_escape, command, flags=re.DOTALL)
    pieces: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        pieces.append(_inside(found[0]))
        return f"\0{len(pieces) - 1}\0" if found[0] != "\\\n" else " "

    rest = _PIECE.sub(set_aside, command.replace("\0", "\ufffd"))
    if len(rest) > _LONGEST_REST:
        raise UnreadableError("not a command that a shell would take")
    return [re.sub(r"\0(\d+)\0", lambda found: pieces[int(found[1])], word) for word in shlex.split(rest)]


def _inside(piece: str) -> str:
    if piece.startswith("$'"):
        return re.sub(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", _ansi_escape, piece[2:].removesuffix("'"))
    if piece.startswith('"'):
        return re.sub(r'\\(["\\$`])|\\\n', lambda found: found[1] or "", piece[1:].removesuffix('"'))
    return piece[1:].removesuffix("'") if piece.startswith("'") else piece[1:]


def _caret_escape(found: re.Match[str]) -> str:
    """A caret keeps the character after it. At a line's end it joins two lines, unless an empty one follows."""
    return "\n" if found[1] is None else found[1].strip("\n")


def _ansi_escape(found: re.Match[str]) -> str:
    code = found[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)
