"""The transcript files in a folder."""

import errno
import re
from pathlib import Path

SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".eval", ".har", ".sse")
_MAY_BE_PASTES = (".txt", ".log")
_OF_A_TRANSCRIPT = re.compile(rb"""(?:role|messages|choices|tool_calls)\\*["']?\s*[:=]""")


def transcript_files(path: Path) -> tuple[list[Path], int]:
    """The files to read, and how many others were passed over. A file that is named is always read."""
    if not path.is_dir():
        return [path], 0
    found = [
        each
        for each in sorted(path.rglob("*"))
        if each.is_file() and not any(part.startswith(".") for part in each.relative_to(path).parts)
    ]
    wanted = [each for each in found if _may_be_transcript(each)]
    if not wanted:
        raise FileNotFoundError(errno.ENOENT, f"no transcript files in this folder ({', '.join(SUFFIXES)})")
    return wanted, len(found) - len(wanted)


def passed_over(name: str, count: int) -> str:
    return f"{name}: passed over {count:,} file{'' if count == 1 else 's'} of other kinds; name one to have it read"


def _may_be_transcript(path: Path) -> bool:
    if path.suffix.lower() not in _MAY_BE_PASTES:
        return path.suffix.lower() in SUFFIXES
    try:
        with path.open("rb") as file:
            return bool(_OF_A_TRANSCRIPT.search(file.read(5_000_000).replace(b"\0", b"")))  # Also in UTF-16.
    except OSError:
        return True  # Reading it will say why.
