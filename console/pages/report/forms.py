"""What the addresses of the report and of its lists may ask for."""

from datetime import UTC, timedelta
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils import timezone

from loops.actions.errors import Invalid
from loops.insight.stats.waits import COUNTS, SPLITS

USUAL_DAYS, MOST_DAYS = 7, 366
LAST_PAGE = 4000
_LAST_SECOND = 2**35  # As a Unix time. Every database can store it.


class Days(forms.Form):
    """A period. By default it ends today, and is a week long."""

    since = forms.DateField(required=False)
    until = forms.DateField(required=False)

    def clean(self) -> dict[str, Any]:
        given = self.cleaned_data
        if self.errors:
            return given
        until = given["until"] or timezone.now().astimezone(UTC).date()
        if until.year < 2000:
            raise forms.ValidationError("Give a year from 2000 on.")
        since = given["since"] or until - timedelta(days=USUAL_DAYS - 1)
        if not 0 <= (until - since).days < MOST_DAYS:
            raise forms.ValidationError(f"Give a period that ends after it begins, of at most {MOST_DAYS} days.")
        return given | {"since": since, "until": until}


class Paged(forms.Form):
    page = forms.IntegerField(required=False, min_value=1, max_value=LAST_PAGE)

    @classmethod
    def read(cls, query: QueryDict) -> dict[str, Any]:
        """Only the report's own links lead to a list, so a bad address gets the error page."""
        form = cls(query)
        if not form.is_valid():
            causes = (f"{name}: {errors[0]}".removeprefix("__all__: ") for name, errors in form.errors.items())
            raise Invalid(" ".join(causes))
        return form.cleaned_data | {"page": form.cleaned_data["page"] or 1}


class WhichWaiting(Paged):
    """The requests that were made after one Unix time, and up to another."""

    after = forms.IntegerField(required=False, min_value=0, max_value=_LAST_SECOND)
    up_to = forms.IntegerField(min_value=0, max_value=_LAST_SECOND)


class WhichWaits(Paged, Days):
    """The waits behind one count. Those of one day are asked for by their period."""

    count = forms.ChoiceField(choices=[(name, name) for name in COUNTS])
    by = forms.ChoiceField(required=False, choices=[(split, split) for split in SPLITS if split != "day"])
    key = forms.CharField(required=False, max_length=200, strip=False)

    def clean(self) -> dict[str, Any]:
        given = super().clean()
        if given.get("by") == "hour" and given.get("key") not in [str(hour) for hour in range(24)]:
            raise forms.ValidationError("Give an hour from 0 to 23.")
        return given
