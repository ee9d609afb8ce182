from typing import Any

from console.management import base
from loops.actions import switch
from loops.models import SYSTEM


class Command(base.Command):
    help = "Pause all writes. Reads and approvals go on."

    def handle(self, **_: Any) -> None:
        base.require_installation()
        changed = switch.set_paused(SYSTEM, True)
        self.stdout.write(f"Writes {'are' if changed else 'were already'} paused. 'countersign resume' ends the pause.")
