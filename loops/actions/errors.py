"""Why an action was refused, in words for the person who tried it."""


class Refusal(Exception):
    status: int

    def __init__(self, detail: str, *, fields: dict[str, str] | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.fields = fields or {}  # What is wrong with each field, where that is known.


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    """The thing does not exist, or is another team's. The two look the same."""

    status = 404


class Conflict(Refusal):
    status = 409


class Gone(Refusal):
    status = 410


class TooLarge(Refusal):
    status = 413


class Invalid(Refusal):
    status = 422


class TooMany(Refusal):
    status = 429

    def __init__(self, detail: str, retry_after: int) -> None:
        super().__init__(detail)
        self.retry_after = retry_after  # Seconds.


class Busy(TooMany):
    """The server has too much of this kind of work. It says nothing about the caller's own limits."""

    status = 503


def require_text(field: str, text: str, longest: int) -> None:
    if not text.strip():
        raise Invalid(f"The {field} is empty.", fields={field: "This is required."})
    require_short(field, text, longest)


def require_short(field: str, text: str, longest: int) -> None:
    if len(text) > longest:
        problem = f"{len(text):,} characters, and the limit is {longest:,}."
        raise Invalid(f"The {field} has {problem}", fields={field: f"This has {problem}"})
