"""Everything on the wire. The loop gives turns and gets completions, and never learns which format carried them."""

from loops.providers.conversation import Conversation, wire_id, wire_name
from loops.providers.model import Model
from loops.providers.probe import Finding, probe
from loops.providers.profiles import Profile
from loops.providers.scripted import ScriptedModel
from loops.providers.sending import send

__all__ = ["Conversation", "Finding", "Model", "Profile", "ScriptedModel", "probe", "send", "wire_id", "wire_name"]
