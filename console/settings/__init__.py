"""Settings, all from the environment. docs/configuration.md lists the variables."""

from console.settings.audit import *  # noqa: F403
from console.settings.base import *  # noqa: F403
from console.settings.deployment import *  # noqa: F403
from console.settings.outbox import *  # noqa: F403
from console.settings.sign_in import *  # noqa: F403
