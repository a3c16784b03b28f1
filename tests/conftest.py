"""Every test ends by checking that no process, segment or descriptor of a segment survives it."""

import gc

import pytest

from tests import support


@pytest.fixture(autouse=True)
def nothing_survives():
    yield
    if support.survivors():
        gc.collect()  # a module that was never closed, or a traceback, may still hold them
    assert not support.survivors()
