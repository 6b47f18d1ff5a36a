"""Prints what `make lowest` installs: each dependency at its floor, and the tests' own tools."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]

_LINTERS = ("import-linter", "ruff")  # no test runs them, and they have floors of their own
_WITHOUT_FLOOR = ("outlast[", "tzdata")


def pins():
    wanted = [*PROJECT["dependencies"]]
    wanted += [each for extra, members in EXTRAS.items() if extra != "dev" for each in members]
    return [_pin(each) for each in wanted if not each.startswith(_WITHOUT_FLOOR)]


def _pin(requirement):
    found = re.fullmatch(r"([\w.\[\],-]+)>=([\w.]+)[^;]*(;.*)?", requirement)
    if found is None:
        raise ValueError(f'"{requirement}" in pyproject.toml has no floor. Write NAME>=VERSION.')
    return f"{found[1]}=={found[2]}{found[3] or ''}"


def tools():
    return [each for each in EXTRAS["dev"] if not each.startswith(("outlast[", *_LINTERS))]


if __name__ == "__main__":
    print(*pins(), *tools(), sep="\n")
