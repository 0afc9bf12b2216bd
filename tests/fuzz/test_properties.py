"""The same examples on every run. `python -m tests.fuzz` searches further."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.fuzz import targets


@pytest.mark.parametrize("name", targets.NAMES)
def test_parser(name):
    check = targets.load(name)

    @settings(
        max_examples=150,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.binary(min_size=512, max_size=512))
    def holds(data):
        check(data)

    holds()
