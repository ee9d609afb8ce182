"""How often the answer check fires on real transcripts, and how often it catches a figure that we alter.

Usage: python tests/benchmarks/answer_check.py FILE... [--show]
An answer is a reply with text and no calls. Its sources are the user messages and results before it.
"""

import argparse
import random
import re
from collections import Counter
from pathlib import Path

from loops.transcripts import read
from loops.transcripts.answer_check import unsupported

FIGURES = {"amount": re.compile(r"(?<=\$)\d[\d,]*(?:\.\d\d)?"), "identifier": re.compile(r"\b[A-Za-z_]*\d{5,}\b")}


def answers(path):
    with path.open("rb") as file:
        for transcript in read(file):
            sources = []
            for turn in transcript.turns():
                if turn.round and turn.text and not turn.calls:
                    yield turn.text, list(sources), transcript.request.instructions, transcript.messages
                if turn.role == "user":
                    sources.append(turn.text)
                sources += [result.text for message in turn.messages for result in message.results]


def catches_a_change(answer, sources, figure, rng):
    invented = figure[0]
    while invented == figure[0]:
        invented = re.sub(r"\d", lambda _: rng.choice("123456789"), figure[0])
    altered = answer[: figure.start()] + invented + answer[figure.end() :]
    return any(start <= figure.start() < end for start, end in unsupported(altered, sources))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--show", action="store_true", help="print each marked span")
    options = parser.parse_args()
    counts, rng = Counter(), random.Random(0)
    for answer, sources, instructions, messages in (each for path in options.files for each in answers(path)):
        system = [instructions, *(message.text for message in messages if message.role == "system")]
        spans = unsupported(answer, sources)
        counts.update(answers=1, with_digits=bool(re.search(r"\d", answer)), marked=bool(spans))
        counts["marked_with_system"] += bool(unsupported(answer, sources + system))
        for start, end in spans if options.show else ():
            print(repr(f"{answer[max(start - 30, 0) : start]}«{answer[start:end]}»{answer[end : end + 15]}"))
        for kind, pattern in FIGURES.items():
            if figure := pattern.search(answer):
                counts.update({kind: 1, f"{kind} caught": catches_a_change(answer, sources, figure, rng)})
    print(f"Marked: {counts['marked']} of {counts['answers']} answers ({counts['with_digits']} hold a digit)")
    print(f"Marked with the system prompt as a source too: {counts['marked_with_system']} of {counts['answers']}")
    for kind in FIGURES:
        print(f"Altered {kind}s caught: {counts[f'{kind} caught']} of {counts[kind]}")


if __name__ == "__main__":
    main()
