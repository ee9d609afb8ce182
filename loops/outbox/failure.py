"""How an attempt to deliver fails."""

SECONDS_TO_ANSWER = 15


class Undelivered(Exception):
    """Admins read the message, so it holds nothing of the address's secrets, the event or the receiver's reply."""

    def __init__(self, problem: str, retry_after: float | None = None) -> None:
        super().__init__(problem)
        self.retry_after = retry_after or 0


class Gone(Undelivered):
    """HTTP 410, by which a receiver of webhooks asks to be sent no more."""
