"""How an attempt to deliver fails."""

SECONDS_TO_ANSWER = 15


class Undelivered(Exception):
    """An attempt failed. Admins read the message, so it quotes neither the address, the event nor the reply."""

    def __init__(self, problem: str, retry_after: float | None = None) -> None:
        super().__init__(problem)
        self.retry_after = retry_after or 0


class Gone(Undelivered):
    """HTTP 410, by which a receiver of webhooks asks to be sent no more."""
