from typing import Any

from console.management import base
from loops.actions import switch
from loops.models import SYSTEM


class Command(base.Command):
    help = "Resume writes after a pause or a restore."

    def handle(self, **_: Any) -> None:
        base.require_installation()
        self.stdout.write("Writes are resumed." if switch.set_paused(SYSTEM, False) else "Writes were not paused.")
