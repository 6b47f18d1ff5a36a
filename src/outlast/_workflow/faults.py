"""Why a body cannot go on until its code changes, in words for the person who must mend it."""

import sys

from outlast._workflow.definition import Definition
from outlast._workflow.sites import Site, format_site, raising_site

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

# Mistakes in code rather than outcomes of the business: a deploy can mend them.
CODE_ERRORS = (NameError, AttributeError, TypeError, ImportError)

_PAUSED = "The run is paused; nothing is lost."


class Fault(Exception):
    """Blocks the run. It is raised around the body, never inside it."""


def _where(definition: Definition, site: Site | None) -> str:
    return f"{definition.name} ({format_site(site or definition.site)})"


def divergence(
    run_id: str, definition: Definition, site: Site | None, recorded: str, now: str, python: str
) -> Fault:
    version = definition.version
    next_version = f'version "{int(version) + 1}"' if version.isdecimal() else "a new version"
    lines = [
        f'Run "{run_id}" no longer matches {_where(definition, site)}.',
        f"  recorded: {recorded}",
        f"  now:      {now}",
        f"Register the new code as {next_version}, or guard the change with ctx.patched(...). "
        + _PAUSED,
    ]
    if python != PYTHON_VERSION:
        lines.append(f"It was started on Python {python}, and this is Python {PYTHON_VERSION}.")
    return Fault("\n".join(lines))


def undecodable(
    run_id: str, definition: Definition, site: Site | None, what: str, cause: Exception
) -> Fault:
    return Fault(
        f'Run "{run_id}" no longer matches {_where(definition, site)}.\n'
        f"  {what} does not decode: {cause}\n"
        "Let the type accept what was recorded (give a new field a default), or register the new "
        f"code as a new version. {_PAUSED}"
    )


def code_error(run_id: str, definition: Definition, error: BaseException) -> Fault:
    site = raising_site(error.__traceback__)
    fault = Fault(
        f'Run "{run_id}" met a mistake in {_where(definition, site)}.\n'
        f"  {type(error).__name__}: {str(error)[:2000]}\n"
        f"Mend the code and restart the worker. {_PAUSED}"
    )
    fault.__cause__ = error
    return fault


def unreadable(run_id: str, cause: Exception) -> Fault:
    return Fault(
        f'Run "{run_id}" cannot be read: {cause}.\n'
        f"If a newer Outlast wrote it, upgrade this one; otherwise restore a backup. {_PAUSED}"
    )


def unwritable(run_id: str, cause: Exception) -> Fault:
    return Fault(
        f'Run "{run_id}" cannot be recorded: {cause}\n'
        "The run is paused, and will be tried again. Mend the database, or return smaller values."
    )
