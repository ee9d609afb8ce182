"""Talk to model providers. The loop gives turns and gets completions, and never learns which format carried them.

A request passes these modules in order:

1. `model` holds the user's settings. They select a wire format, and a row of `profiles`, which lists a server's quirks.
2. `conversation` encodes the turns in that format. Each format is one module: `chat`, `responses` or `messages`.
3. `sending` makes one attempt over `connections`, within the time that a `limit` allows.
4. `reading` takes in the reply, and `failures` decides what an error means. Retrying is left to the caller.
5. `scrubbing` removes the API key from whatever came back.
"""

from loops.providers.conversation import Conversation, wire_id, wire_name
from loops.providers.model import Model
from loops.providers.probe import Finding, probe
from loops.providers.profiles import Profile
from loops.providers.scripted import ScriptedModel
from loops.providers.sending import send

__all__ = ["Conversation", "Finding", "Model", "Profile", "ScriptedModel", "probe", "send", "wire_id", "wire_name"]
