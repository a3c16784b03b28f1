"""Our speed beside that of peers, as Markdown tables. Run it with nothing else on the machine.

    python scripts/benchmark [SECTION ...]

A section's contenders take turns, so each ratio compares runs that were made moments apart.
"""

import argparse
import time

import costs
import one_core
import several_cores
import side_paths
import studies
import whole_scripts
from numba.core import registry

SECTIONS = {
    section.__name__: section
    for section in (
        *(one_core.compiled, one_core.replicate, one_core.interfaces, costs.rules),
        *(several_cores.two_workers, several_cores.computing, several_cores.waiting),
        *(whole_scripts.default_workers, side_paths.side_paths, studies.studies),
        *(costs.startup, costs.large_model, costs.first_run, costs.trials, costs.scale),
    )
}


def processor():
    """What numba compiles for."""
    _, name, features = registry.cpu_target.target_context.codegen().magic_tuple()
    found = [x for x in ("avx2", "avx512dq", "neon", "sve") if f"+{x}" in features.split(",")]
    return f"Compiled for {name}, with {', '.join(found) or 'no wide vectors'}."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--repeats", type=int, default=7, help="rounds of turns (default 7)")
    parser.add_argument("--against", metavar="CHECKOUT", help="another version, for some sections")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(unknown)}")
    print(processor())
    for name in options.sections or SECTIONS:
        began = time.perf_counter()
        SECTIONS[name](options)
        print(f"\n({name} took {time.perf_counter() - began:.0f} s)")
