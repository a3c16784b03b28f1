import pytest

from tests.faults.tools import Scripted


@pytest.fixture
def payoff(tmp_path):
    return Scripted(tmp_path)
