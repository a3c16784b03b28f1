"""Every test ends by checking that no process, segment or descriptor of a segment survives it."""

import gc
import os
import sys
import time

import pytest

from fusers.system import census
from tests import support

if os.name == "nt":
    # Workers take seconds to start there, so only the tests that ask for them get any.
    os.environ["NSLOTS"] = "1"
    # These need fork or SIGKILL as soon as they are imported.
    collect_ignore = [
        "fusers/test_loop.py",
        "run/test_finished_calls.py",
        "workers/test_default_workers.py",
    ]


def pytest_runtest_setup(item):
    if os.name == "nt" and (mark := item.get_closest_marker("posix")):
        pytest.skip(f"it needs {mark.args[0]}")


@pytest.fixture(autouse=True)
def nothing_survives():
    yield
    if support.survivors():
        gc.collect()  # a module that was never closed, or a traceback, may still hold them
    assert not support.survivors()


@pytest.fixture(autouse=True)
def later_tests_can_be_forked():
    """A thread or a socket that one test leaves would have the workers of all others spawned."""
    before = hazard()
    yield
    if hazard() and not before:
        gc.collect()
        time.sleep(0.2)  # A thread may be about to end.
        assert not hazard()


def hazard():
    if sys.platform != "linux":
        return ""
    from fusers.backends.processes import hazards

    opened = hazards.descriptors()
    # Looking through all objects is slow, and only event loops' sockets need it.
    return hazards.before_fork(opened, []) and hazards.before_fork(
        opened, census.find(hazards.kinds())
    )


def pytest_collection_finish():
    """Each fork looks through all objects, of which most belong to the imported libraries."""
    gc.collect()
    gc.freeze()
