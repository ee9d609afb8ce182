import pytest

from tests.evals.lab import Lab


@pytest.fixture
def lab(engine):
    return Lab(engine)
