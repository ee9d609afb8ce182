"""Ask the database's full-text index which documents hold a query's terms."""

from collections.abc import Iterable

from django.db import connection
from django.db.models import Q
from django.db.models.expressions import RawSQL

from loops.insight.search.terms import JOINER, Query

_MOST_COMPLETIONS = 16
_LAST_CHARACTER = "\U0010ffff"


class Lookup:
    def __init__(self, query: Query) -> None:
        self._on_sqlite = connection.vendor == "sqlite"
        both, either, quoted = (" AND ", " OR ", '"{}"') if self._on_sqlite else (" & ", " | ", "'{}'")

        def any_of(spellings: Iterable[Iterable[str]]) -> str:
            return f"({either.join(f'({both.join(map(quoted.format, terms))})' for terms in spellings)})"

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
    """The indexed words that start with it, or none if they are many. FTS5 would read every document's entry for a
    prefix, but for whole words it reads only those in the range that is asked for."""
    words: list[str] = []
    after = prefix
    with connection.cursor() as cursor:
        while len(words) <= _MOST_COMPLETIONS:
            row = cursor.execute("SELECT term FROM insight_words WHERE term >= %s LIMIT 1", [after]).fetchone()
            if not (row and row[0].startswith(prefix)):
                return words
            word, paired, _ = row[0].partition(JOINER)
            words += [] if paired else [word]  # A pair's first word is a term too.
            after = word + (JOINER + _LAST_CHARACTER if paired else "!")
    return []
