"""Ask the database's full-text index which documents hold a query's terms."""

from collections.abc import Iterable

from django.db import connection
from django.db.models import Q
from django.db.models.expressions import RawSQL

from loops.insight.search.terms import JOINER, Query

_MOST_COMPLETIONS = 16
_LAST_CHARACTER = "\U0010ffff"


class Lookup:
    """A query in the syntax of the database's index: FTS5's on SQLite, and a tsquery on PostgreSQL."""

    def __init__(self, query: Query) -> None:
        self._on_sqlite = connection.vendor == "sqlite"
        if self._on_sqlite:
            both, either, quoted = " AND ", " OR ", '"{}"'
        else:
            both, either, quoted = " & ", " | ", "'{}'"

        def any_of(spellings: Iterable[Iterable[str]]) -> str:
            choices = [f"({both.join(map(quoted.format, terms))})" for terms in spellings]
            return f"({either.join(choices)})"

        parts = list(map(any_of, query.exact))
        for prefix in query.prefixes:
            words = _completions(prefix) if self._on_sqlite else []
            open_ended = quoted.format(prefix) + ("*" if self._on_sqlite else ":*")
            parts.append(any_of([word] for word in words) if words else open_ended)
        self._expression = both.join(parts)

    def between(self, low: int, high: int) -> Q:
        """The documents whose keys are from `low` up to, but without, `high`."""
        if self._on_sqlite:
            sql = "SELECT rowid FROM insight_search WHERE insight_search MATCH %s AND rowid >= %s AND rowid < %s"
        else:  # As an array, or the planner would walk every document in the hope of an early match.
            inner = "SELECT id FROM insight_document WHERE vector @@ %s::tsquery AND id >= %s AND id < %s"
            sql = f"SELECT unnest(ARRAY({inner}))"
        return Q(pk__in=RawSQL(sql, [self._expression, low, high]))


def _completions(prefix: str) -> list[str]:
    """The indexed words that start with the prefix, or none if they are many.

    They are worth finding because FTS5 reads every document's entry for a prefix, but for whole words only those in the
    range that is asked for.
    """
    words: list[str] = []
    after = prefix
    with connection.cursor() as cursor:
        while len(words) <= _MOST_COMPLETIONS:
            row = cursor.execute("SELECT term FROM insight_words WHERE term >= %s LIMIT 1", [after]).fetchone()
            if not (row and row[0].startswith(prefix)):
                return words
            word, paired, _ = row[0].partition(JOINER)
            if paired:  # Its first word is a term by itself too, so all the pairs that start with it are skipped.
                after = word + JOINER + _LAST_CHARACTER
            else:
                words.append(word)
                after = word + "!"  # This sorts just after the word.
    return []
