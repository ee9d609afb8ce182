"""What providers refuse, and why one did.

`table` lists each provider's rules with their sources. The checks that it names are in `messages`, `parts` and
`tools`. `errors` reads a provider's own error, and ties it to a finding.
"""

from loops.transcripts.refusals.errors import ProviderError, explain
from loops.transcripts.refusals.table import refusals, what_was_checked

__all__ = ["ProviderError", "explain", "refusals", "what_was_checked"]
