"""The wire formats, under the names that `Model(api=...)` takes."""

from loops.providers.chat import ChatFormat
from loops.providers.messages import MessagesFormat
from loops.providers.responses import ResponsesFormat
from loops.providers.wire import WireFormat

FORMATS: dict[str, WireFormat] = {"chat": ChatFormat(), "responses": ResponsesFormat(), "messages": MessagesFormat()}
