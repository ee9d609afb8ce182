"""How often a real write has a value that is found nowhere, and how often it has one after we change a value.

Usage: python tests/benchmarks/provenance.py FILE... [--show]
A write is a call to one of tau-bench's tools that change something, whether or not it succeeded. Its sources are the
user's messages and the results before it. Which arguments are ids and amounts is told by their names in tau-bench, and
not by the code that is measured.
"""

import argparse
import copy
import random
import re
import string
from collections import Counter
from decimal import Decimal
from pathlib import Path

from loops.core import jsontext
from loops.transcripts import read
from loops.transcripts.provenance import Origin, Passage, Source, marks

WRITE = re.compile(r"(book|cancel|exchange|modify|return|send|update)_")
ID = re.compile(r"_ids?$|^flight_number$")
TRIES = 20  # For each value, and each way of changing it.


def writes(path):
    with path.open("rb") as file:
        for transcript in read(file):
            sources = []
            for turn in transcript.turns():
                for call in turn.calls:
                    if WRITE.match(call.tool):
                        yield jsontext.loads(call.arguments), list(sources)
                if turn.role == "user" and turn.text:
                    sources.append(Source(Origin.CUSTOMER, Passage(turn.text)))
                for call in turn.calls:
                    if call.result:
                        failed = call.result.is_error or call.result.text.startswith("Error")
                        passage, asked = Passage(call.result.text), Passage(call.arguments)
                        sources.append(Source(Origin.RESULT, passage, asked, failed))


def places(value, path=(), name=""):
    """The path of each id and amount, with its kind and its value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from places(item, (*path, key), key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from places(item, (*path, index), name)
    elif name == "amount" or ID.search(name):
        yield path, "amount" if name == "amount" else "id", value


def one_character(value, rng):
    text = str(value)
    at = rng.choice([at for at, character in enumerate(text) if character.isdigit() or character.isupper()])
    others = (string.digits if text[at].isdigit() else string.ascii_uppercase).replace(text[at], "")
    return text[:at] + rng.choice(others) + text[at + 1 :]


def every_digit(value, rng):
    text = str(value)
    while text == str(value):
        text = re.sub(r"\d", lambda _: rng.choice("123456789"), text) if re.search(r"\d", text) else text[::-1] + "1"
    return text


def changed(arguments, path, value):
    inner = result = copy.deepcopy(arguments)
    for step in path[:-1]:
        inner = inner[step]
    inner[path[-1]] = value
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--show", action="store_true", help="print each real value that is found nowhere")
    options = parser.parse_args()
    real, origins, altered, rng = Counter(), Counter(), {}, random.Random(0)
    for arguments, sources in (each for path in options.files for each in writes(path)):
        found = marks(arguments, sources)
        nowhere = [mark.value for mark in found if mark.origin == Origin.NOWHERE]
        real.update(writes=1, marked=bool(nowhere))
        origins.update(mark.origin.value for mark in found)
        if options.show and nowhere:
            print(*(f"{value.path}: {value.text}" for value in nowhere))
        for path, kind, value in places(arguments):
            for change in (one_character, every_digit) * TRIES:
                text = change(value, rng)
                wrong = changed(arguments, path, Decimal(text) if kind == "amount" else text)
                origin = next((mark.origin.value for mark in marks(wrong, sources) if mark.value.path == path), "none")
                altered.setdefault((kind, change.__name__.replace("_", " ")), Counter())[origin] += 1
    print(f"Real writes with a value found nowhere: {real['marked']} of {real['writes']}")
    print(f"Their values: {dict(origins)}")
    for (kind, change), counts in sorted(altered.items()):
        print(f"Found nowhere, {kind} with {change} changed: {counts['nowhere']} of {counts.total()} {dict(counts)}")


if __name__ == "__main__":
    main()
