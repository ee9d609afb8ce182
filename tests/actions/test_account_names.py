"""Which names an account may have."""

import pytest

from loops.actions import accounts
from loops.actions.errors import Invalid
from loops.models import SYSTEM


@pytest.mark.parametrize("blank", "\u115f\u1160\u3164\uffa0")
def test_a_name_holds_no_letter_that_shows_as_nothing(engine, blank):
    assert accounts.create(SYSTEM, "데모", None, ["approver"], []).username == "데모"
    for name in (f"데모{blank}", f"{blank}데모"):
        with pytest.raises(Invalid, match="A name is one word"):
            accounts.create(SYSTEM, name, None, ["approver"], [])
