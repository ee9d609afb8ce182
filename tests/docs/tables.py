"""The manual's tables that are made from the code. `python -m tests.docs.tables` writes them into the pages."""

import argparse
import os
import re
from importlib import import_module

from tests.docs.pages import PAGES, ROOT

_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def table(header, rows):
    lines = [" | ".join(header), *(" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows)]
    head, *body = [f"| {line} |" for line in lines]
    return "\n".join([head, "|" + "---|" * len(header), *body])


def commands():
    from console.management import DJANGO_FLAGS

    rows = []
    for path in sorted(ROOT.glob("console/management/commands/[a-z]*.py")):
        command = import_module(f"console.management.commands.{path.stem}").Command()
        actions = command.create_parser("countersign", path.stem)._actions
        shown = [action for action in actions if action.help != argparse.SUPPRESS and action.option_strings]
        flags = [action.option_strings[-1] for action in shown]
        own = [flag for flag in flags if flag not in {"--help", "--skip-checks", *DJANGO_FLAGS}]
        does = command.help.split(". ")[0].rstrip(".")
        given = [str(action.metavar or action.dest).upper() for action in actions if not action.option_strings]
        rows.append((f"`{' '.join([path.stem, *given])}`", f"{does}.", " ".join(f"`{flag}`" for flag in own)))
    return table(["Command", "Does", "Options"], rows)


def lint_rules():
    from loops.transcripts.causes import RULES

    severities = {severity: [f"`{rule}`" for rule in RULES if RULES[rule] == severity] for severity in RULES.values()}
    return table(["Severity", "Rules"], [(severity, ", ".join(rules)) for severity, rules in severities.items()])


def stop_reasons():
    from console.pages.tasks.stop_reasons import EXPLANATIONS

    return table(["Reason", "What happened"], [(f"`{why}`", said.happened) for why, said in EXPLANATIONS.items()])


def verdicts():
    from loops.audit.statements.checking import MEANINGS

    return table(["Verdict", "Means"], [(f"`{verdict}`", meaning) for verdict, meaning in MEANINGS.items()])


TABLES = {make.__name__: make for make in (commands, lint_rules, stop_reasons, verdicts)}


def renewed(text):
    return _BLOCK.sub(lambda block: f"{block[1]}{TABLES[block[2]]()}\n{block[3]}", text)


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    import_module("django").setup()
    for page in PAGES:
        if (text := renewed(page.read_text())) != page.read_text():
            page.write_text(text)
            print(page.relative_to(ROOT))
