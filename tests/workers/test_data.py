"""Data that a model holds, or builds on first use."""

import ctypes
import importlib
import os

import numpy as np
import psutil
import pytest

import parallel_la as la
from tests.faults.tools import workers_of
from tests.workers.tools import RULE, each_method, script, values

ENTRIES = 5_000_000  # 40 MB
SEEDED = "import functools, random, numpy as np; layout = np.random.default_rng(42)\n"
BUILT_ON_FIRST_USE = {
    "cache": "@functools.cache\ndef depot(): return layout.random()",
    "global": "X = None\ndef depot():\n global X\n if X is None: X = layout.random()\n return X",
    "dict": "X = {}\ndef depot():\n if not X: X['x'] = layout.random()\n return X['x']",
    "list": "X = []\ndef depot():\n if not X: X.append(layout.random())\n return X[0]",
    "attribute": "def depot():\n if not getattr(depot, 'x', 0): depot.x = layout.random()\n"
    " return getattr(depot, 'x')",
    "property": "class Town:\n x = functools.cached_property(lambda self: layout.random())\n"
    "TOWN = Town()\ndef depot(): return TOWN.x",
    "np.random": "np.random.seed(1)\n@functools.cache\ndef depot(): return np.random.random()",
    "random": "random.seed(1)\n@functools.cache\ndef depot(): return random.random()",
}


@each_method
@pytest.mark.parametrize("way", BUILT_ON_FIRST_USE)
@pytest.mark.slow
def test_data_built_on_first_use_from_a_seeded_generator_is_the_same_everywhere(write, way, method):
    write("town.py", f"{SEEDED}{BUILT_ON_FIRST_USE[way]}\ndef payoff(action, rng): return depot()")
    expected = [importlib.import_module("town").depot()] * 8
    for asynchronous in (False, True):
        town = importlib.reload(importlib.import_module("town"))
        assert values(town.payoff, method, asynchronous=asynchronous) == expected


def test_noise_from_the_generator_that_built_the_data_differs_between_workers(write, caplog):
    payoff = "def payoff(action, rng): return (depot() + layout.random()) / 2"
    write("town.py", f"{SEEDED}{BUILT_ON_FIRST_USE['cache']}\n{payoff}")
    found = values(importlib.import_module("town").payoff, max_steps=20)
    assert len(set(found)) == len(found)
    assert "draws from a generator that outlasts its calls" in caplog.text


@each_method
@pytest.mark.parametrize("draw", ["spawn(1)[0].random()", "random()"])
@pytest.mark.slow
def test_no_two_workers_get_the_same_numbers_or_children_from_a_captured_generator(draw, method):
    source = f"def payoff(action, rng): return captured.{draw}"
    found = values(script(source, captured=np.random.default_rng(0))["payoff"], method, members=2)
    assert len(set(found)) == 4


@pytest.mark.posix("the C library")
@pytest.mark.parametrize("draw", ["rand", "random", "lrand48"])
def test_workers_share_only_the_first_number_from_a_generator_of_the_c_library(draw):
    generator = getattr(ctypes.CDLL(None), draw)
    found = values(lambda action, rng: generator() / 2**31, members=2, max_steps=10)
    assert len(found) == 20 and len(set(found)) == 19


@pytest.mark.parametrize(
    "data",
    [
        f"np.ones({ENTRIES})",
        f"pd.DataFrame({{'x': np.ones({ENTRIES})}})",
        "np.load('data.npy', mmap_mode='r')",
        "np.load('data.npy', mmap_mode='r')[::2]",
    ],
    ids=["array", "frame", "memmap", "view of a memmap"],
)
@pytest.mark.parametrize(
    ("place", "method"), [("module", "spawn"), ("captured", "spawn"), ("module", "fork")]
)
@pytest.mark.slow
def test_large_data_is_held_once(write, place, data, method):
    if "load" in data:
        np.save("data.npy", np.ones(ENTRIES))
    source = f"import numpy as np, pandas as pd\nDATA = {data}\n"
    source += "def payoff(action, rng): return np.asarray(DATA).min()"
    write("shop.py", source)
    payoff = script("from shop import payoff" if place == "module" else source)["payoff"]
    with la.Module(RULE, payoff, members=2, workers=2, start_method=method) as module:
        assert module.run(1).history.payoff[-1] == 1
        private = [worker.memory_full_info().uss for worker in workers_of(module)]
    assert len(private) == 2 and max(private) < 0.6 * 8 * ENTRIES


@each_method
@pytest.mark.slow
def test_a_workers_writes_to_an_array_stay_its_own(method):
    data, caller = np.zeros(10**5), os.getpid()

    def payoff(action, rng):
        untouched = data[0] in (0, os.getpid())
        data[0] = os.getpid() * (os.getpid() != caller)
        return untouched

    assert values(payoff, method, members=2, max_steps=4) == [1] * 8
    assert data[0] == 0


@each_method
def test_a_workers_writes_to_a_mapped_file_reach_it(tmp_path, method):
    np.save(tmp_path / "data.npy", np.zeros(8))
    data, caller = np.load(tmp_path / "data.npy", mmap_mode="r+")[2:], os.getpid()

    def payoff(action, rng):
        data[1] += os.getpid() != caller
        return 1

    values(payoff, method)
    assert np.load(tmp_path / "data.npy").nonzero()[0].tolist() == [3]


@pytest.mark.posix("to replace an open file")
def test_a_mapped_file_that_was_replaced_is_still_the_callers(tmp_path):
    np.save(tmp_path / "data.npy", [0.8])
    data = np.load(tmp_path / "data.npy", mmap_mode="r")
    np.save(tmp_path / "new.npy", [0.2])
    (tmp_path / "new.npy").replace(tmp_path / "data.npy")
    assert values(lambda action, rng: data[0]) == [0.8] * 8


@pytest.mark.slow
def test_spawned_workers_stay_while_the_model_is_unchanged_and_share_a_template():
    data = np.zeros(10**5)
    settings = {"members": 2, "workers": 2, "start_method": "spawn"}
    with la.Module(RULE, lambda action, rng: data[-1], **settings) as module:
        module.run(0)
        first = workers_of(module)
        module.run(1)
        assert workers_of(module) == first
        (template,) = {worker.parent() for worker in first}
        data[-1] = 1
        assert module.run(2).history.payoff[-1] == 1
    with la.Module(RULE, lambda action, rng: 1, **settings) as module:
        module.run(0)
        assert {worker.parent() for worker in workers_of(module)} == {template}
    assert template.parent() == psutil.Process()
