"""The short form of scripts/soak.py."""

import json
import subprocess
import sys

from tests.support import ROOT


def test_a_short_soak():
    parts = ["kills=4", "jobs=2", "steps=2e5", "modules=20"]
    command = [sys.executable, ROOT / "scripts" / "soak.py", *parts, "--seed", "10"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stderr
    kills, jobs, steps, modules = map(json.loads, done.stdout.splitlines())
    assert (kills["kills"]["kills"], jobs["jobs"]["jobs killed"]) == (4, 2)
    assert steps["steps"]["descriptors gained"] == modules["modules"]["descriptors gained"] == 0
