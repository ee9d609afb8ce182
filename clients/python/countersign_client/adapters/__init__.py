"""Gate an agent that is written in a framework. Import the module that has your framework's name.

Every adapter works alike. The model's reply is saved before its calls are made, so a crash replays the same calls. A
call that waits for a person pauses the conversation, which then holds no thread and no connection.
"""

from countersign_client.adapters.adapter import Outcome
from countersign_client.adapters.gated_calls import Unavailable
from countersign_client.adapters.stores import Folder

__all__ = ["Folder", "Outcome", "Unavailable"]
