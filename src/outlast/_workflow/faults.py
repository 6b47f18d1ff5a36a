"""Why a body cannot go on until its code changes, in words for the person who must mend it."""

import sys

from outlast._model.exception_text import message_of
from outlast._workflow.definition import Definition
from outlast._workflow.sites import Site, format_site, raising_site

PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

# Mistakes in code rather than outcomes of the business: a deploy can mend them.
CODE_ERRORS = (NameError, AttributeError, TypeError, ImportError)

_DO_NOT_SHARE = "Make locks, events and queues inside the body, and pass none to a step."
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


def code_errors_in(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [found for member in error.exceptions for found in code_errors_in(member)]
    return [error] if isinstance(error, CODE_ERRORS) or _is_about_sharing(error) else []


def _is_about_sharing(error: BaseException) -> bool:
    """asyncio's complaint at a lock, queue or future that belongs to another run, or to a step."""
    return type(error) is RuntimeError and message_of(error).endswith(
        ("is bound to a different event loop", "attached to a different loop")
    )


def code_error(run_id: str, definition: Definition, error: BaseException) -> Fault:
    if _is_about_sharing(error):
        cause = f"It waits on something that belongs to another event loop. {_DO_NOT_SHARE}"
    else:
        cause = f"{type(error).__name__}: {message_of(error)[:2000]}{_keyword_advice(error)}"
    site = raising_site(error.__traceback__, definition.site[0])
    fault = mistake(run_id, definition, site, cause)
    fault.__cause__ = error
    return fault


def _keyword_advice(error: BaseException) -> str:
    """Python's own words for `ctx.step(fn, key=...)` name no way out."""
    method, refused, _ = message_of(error).partition("() got an unexpected keyword argument")
    if not refused or method not in ("StepContext.step", "StepContext.transaction"):
        return ""
    advice = ". Give a function its own keywords with functools.partial."
    if method.endswith("transaction"):
        advice += " A transaction has no attempts, timeout, undo or limit."
    return advice if not message_of(error).endswith("?") else advice.removeprefix(".")


def stuck(run_id: str, definition: Definition, site: Site | None) -> Fault:
    cause = "It waits for ever: no step, timer or signal is awaited that could wake it."
    return mistake(run_id, definition, site, cause)


def unknown_limit(run_id: str, definition: Definition, site: Site | None, name: str) -> Fault:
    cause = f'The engine has no limit "{name}". Give it limits={{"{name}": Limit(...)}}.'
    return mistake(run_id, definition, site, cause)


def woken_from_outside(run_id: str, definition: Definition, site: Site | None) -> Fault:
    cause = f"Code outside the body woke one of its tasks, which no replay would. {_DO_NOT_SHARE}"
    return mistake(run_id, definition, site, cause)


def mistake(run_id: str, definition: Definition, site: Site | None, cause: str) -> Fault:
    return Fault(
        f'Run "{run_id}" met a mistake in {_where(definition, site)}.\n'
        f"  {cause}\n"
        f"Mend the code and restart the worker. {_PAUSED}"
    )


def unreadable(run_id: str, cause: Exception) -> Fault:
    return Fault(
        f'Run "{run_id}" cannot be read: {cause}.\n'
        f"If a newer Outlast wrote it, upgrade this one; otherwise restore a backup. {_PAUSED}"
    )


def lacks_blob(cause: Exception) -> Fault:
    return Fault(f"{cause}\nThe run is paused, and goes on once the blob can be read.")


def unwritable(run_id: str, cause: Exception) -> Fault:
    return Fault(
        f'Run "{run_id}" cannot be recorded: {cause}\n'
        "The run is paused, and will be tried again. Mend the database, or return smaller values."
    )
