import pytest

from tests.observing.helpers import Receiver


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as started:
        yield started
