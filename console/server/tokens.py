"""Each token is a topic, so that a stream hears when its token loses a right, and need not keep asking."""

from collections.abc import Collection

from loops.models import Actor, Token

_PREFIX = "token "


def topic_of(actor: Actor) -> str:
    return actor.credential


def among(topics: Collection[str]) -> set[str]:
    return {topic for topic in topics if topic.startswith(_PREFIX)}


def versions(topics: Collection[str]) -> dict[str, str]:
    if not topics:
        return {}
    found = Token.objects.filter(pk__in=[topic.removeprefix(_PREFIX) for topic in topics]).select_related("account")
    rights = {str(token): repr((token.is_valid, token.account.roles, token.account.teams)) for token in found}
    return {topic: rights.get(topic, "") for topic in topics}
