"""Reading a study file: the space, the budget and the command."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

from parallel_la import checks
from parallel_la.cli.program import SEED, Program, placeholders
from parallel_la.optimize.space import Choice, Integer, Parameter, Real, require_known

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SETTINGS = [
    "budget",
    "x0",
    "members",
    "seed",
    "workers",
    "max_failures",
    "time_limit",
    "checkpoint",
    "maximize",
]
_KEYS = ["command", "space", "timeout", *_SETTINGS]
_KINDS = ("real", "integer", "choice")
_FORMS = '{ real = [0, 1] }, { integer = [1, 20] } or { choice = ["a", "b"] }'
_TIMEOUT = 3600.0  # seconds


class Study(NamedTuple):
    """A study, ready for `minimize`."""

    program: Program
    space: dict[str, Parameter]
    settings: dict[str, Any]


def read_study(path: Path, overrides: dict[str, Any]) -> Study:
    """Read and check a study. Its paths are relative to its own folder."""
    try:
        return _study(tomllib.loads(path.read_text("utf-8-sig")), path.resolve().parent, overrides)
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not UTF-8, as TOML must be ({error}); save it as that"
        ) from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def _study(table: dict[str, Any], folder: Path, overrides: dict[str, Any]) -> Study:
    require_known(table, _KEYS, "the file")
    if not isinstance(entries := table.get("space"), dict) or not entries:
        raise ValueError(f"a [space] table must give each parameter as name = {_FORMS}")
    space = {name: _parameter(name, entry) for name, entry in entries.items()}

    settings = {key: table[key] for key in _SETTINGS if key in table}
    if "checkpoint" in settings:
        if not isinstance(settings["checkpoint"], str):
            raise TypeError(f"checkpoint must be a file's name, not {settings['checkpoint']!r}")
        settings["checkpoint"] = folder / Path(settings["checkpoint"]).expanduser()
    settings |= overrides
    if "budget" not in settings:
        raise ValueError("budget is missing; add the most runs of the program, as in budget = 500")
    if not isinstance(maximize := table.get("maximize", False), bool):
        raise TypeError(f"maximize must be true or false, not {maximize!r}")
    timeout = checks.positive("timeout", table.get("timeout", _TIMEOUT), 1e9)
    program = Program(_command(table.get("command"), space), folder, timeout)
    return Study(program, space, settings)


def _parameter(name: str, entry: Any) -> Parameter:
    if name in _KEYS and not isinstance(entry, dict):
        raise ValueError(f"{name} stands below [space], so it is read as a parameter; move it up")
    if name == SEED:
        raise ValueError(f"{{{SEED}}} is the program's seed; give space.{SEED} another name")
    if isinstance(entry, dict):
        require_known(entry, [*_KINDS, "log"], f"space.{name}")
    kinds = [kind for kind in _KINDS if isinstance(entry, dict) and kind in entry]
    if len(kinds) != 1 or not isinstance(values := entry[kinds[0]], list):
        raise ValueError(f"space.{name} is {entry!r}; write it as one of {_FORMS}")
    try:
        if kinds == ["choice"]:
            if "log" in entry or not all(isinstance(x, str | int | float) for x in values):
                raise ValueError("a choice lists strings, numbers or booleans, and has no log")
            return Choice(values)
        if len(values) != 2:
            raise ValueError(f"{kinds[0]} takes [low, high], not {values}")
        return (Real if kinds == ["real"] else Integer)(*values, log=entry.get("log", False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"space.{name}: {error}") from None


def _command(command: Any, space: dict[str, Parameter]) -> list[str]:
    if not isinstance(command, list) or not command or not all(isinstance(x, str) for x in command):
        raise ValueError(
            'command must be a list of strings, as in ["./simulate", "{rate}", "{seed}"], '
            + ("and it is missing" if command is None else f"not {command!r}")
        )
    used = [name for argument in command for name in placeholders(argument)]
    require_known(used, [*space, SEED], "the command, in braces,")
    for name in space:
        if name not in used:
            raise ValueError(
                f"the command never uses {{{name}}}; add it, or take it out of [space]"
            )
    return command
