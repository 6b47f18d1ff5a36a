"""`outlast replay`: checks code against recorded runs, and runs no step."""

import asyncio
import textwrap
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import click

from outlast import BlobError, Engine, HistoryError, NonDeterminismError, OutlastError, RunHistory
from outlast._showing.text import count
from outlast._showing.tracebacks import brief_exception
from outlast.cli._catalog import Catalog
from outlast.cli._completion.files import files
from outlast.cli._database import UNFINISHED, each_run, reader
from outlast.cli._exits import Exit, Mistake, Stop
from outlast.cli._modules import split_target
from outlast.cli._options import common_options, factory_option
from outlast.cli._streams import Stdout

Outcome: TypeAlias = Literal["ok", "diverged", "stranded", "unreadable", "error"]


@dataclass(frozen=True, kw_only=True)
class _Finding:
    outcome: Outcome
    file: str | None = None
    id: str | None = None
    workflow: str | None = None
    version: str | None = None
    message: str | None = None


@click.command(short_help="Check that code still matches recorded runs.")
@click.argument("module", metavar="MODULE", shell_complete=files(".py"))
@click.argument("paths", metavar="[PATH]...", nargs=-1, shell_complete=files(".json"))
@click.option("--live", is_flag=True, help="Check every unfinished run in the database.")
@factory_option
@common_options
def replay(
    module: str,
    paths: tuple[str, ...],
    live: bool,
    factory: str | None,
    url: str | None,
    namespace: str,
    as_json: bool,
) -> None:
    """Check that the workflows in MODULE still take the course that runs have recorded.

    MODULE is a file (app.py) or a module (shop.workflows). Each PATH is a history from `outlast
    export`, or a folder of them. No step runs, and nothing is changed.
    """
    if not (paths or live):
        raise Mistake("There is nothing to replay. Give history files, or --live.")
    source, name = split_target(module)
    if name:
        raise Mistake(f'Each history names its own workflow. Give "{source}" alone.')
    stdout = Stdout.reserved()
    catalog = Catalog(source, factory)
    # A worker would refuse two workflows of one name and version, or a broken annotation.
    catalog.register(Engine("memory://"))
    findings: list[_Finding] = []

    def report(finding: _Finding) -> None:
        findings.append(finding)
        if not as_json:
            stdout.lines(_as_text(finding))

    async def check_all() -> None:
        for path in _history_files(paths):
            report(await _check_file(catalog, path))
        if live:
            async with reader(url, namespace) as engine:
                async for finding in _check_live(catalog, engine, namespace):
                    report(finding)

    asyncio.run(check_all())
    if as_json:
        stdout.json([asdict(finding) for finding in findings])
    else:
        stdout.lines([_totals(findings)])
    if any(finding.outcome != "ok" for finding in findings):
        raise Stop(Exit.FAILED)


def _history_files(given: Sequence[str]) -> Iterator[Path]:
    for path in map(Path, given):
        try:
            inside = sorted(path.rglob("*.json")) if path.is_dir() else []
        except OSError:
            inside = []  # reading the path itself will give the cause
        yield from inside or [path]


async def _check_file(catalog: Catalog, path: Path) -> _Finding:
    from outlast.testing import parse_run_history

    try:
        if path.is_dir():
            raise HistoryError("The folder has no .json files.")
        history = parse_run_history(path.read_bytes())
    except OSError as error:
        return _Finding(outcome="unreadable", file=str(path), message=f"{error.strerror}.")
    except HistoryError as error:
        return _Finding(outcome="unreadable", file=str(path), message=str(error))
    return await _check(catalog, history, str(path))


async def _check_live(catalog: Catalog, engine: Engine, namespace: str) -> AsyncIterator[_Finding]:
    # A mistyped namespace must not let a deploy through.
    if not await engine.list_runs(limit=1):
        raise Mistake(
            f'The namespace "{namespace}" has no runs at all, so nothing was checked. Check --url '
            "and --namespace."
        )
    async for run in each_run(engine, status=UNFINISHED):
        try:
            history = await engine.get_history(run.id)
        except (HistoryError, BlobError) as error:
            yield _Finding(
                outcome="unreadable",
                id=run.id,
                workflow=run.workflow,
                version=run.version,
                message=str(error),
            )
        else:
            yield await _check(catalog, history, None)


async def _check(catalog: Catalog, history: RunHistory, file: str | None) -> _Finding:
    outcome, message = await _replay(catalog, history)
    return _Finding(
        outcome=outcome,
        file=file,
        id=history.run_id,
        workflow=history.workflow,
        version=history.version,
        message=message,
    )


async def _replay(catalog: Catalog, history: RunHistory) -> tuple[Outcome, str | None]:
    from outlast.testing import assert_replayable

    entry = catalog.find(history.workflow, history.version)
    if entry is None:
        lack = catalog.lack_of(history.workflow, history.version)
        return "stranded", f"{lack} A deploy would strand this run: no worker would take it."
    try:
        entry.require_buildable()
        versions = [each.workflow for each in catalog.versions_of(history.workflow)]
        await assert_replayable(versions, history, factory=catalog.factory)
    except NonDeterminismError as error:
        return "diverged", str(error)
    except HistoryError as error:
        return "unreadable", str(error)
    except (Mistake, OutlastError) as error:
        return "error", str(error)
    except Exception as error:
        return "error", brief_exception(error)
    return "ok", None


def _as_text(finding: _Finding) -> Iterator[str]:
    if finding.outcome == "ok":
        if finding.file is not None:  # a database may have a million runs that are fine
            yield f"{'ok':10}  {finding.file}"
        return
    yield f"{finding.outcome.upper():10}  {finding.file or f'run {finding.id}'}"
    yield textwrap.indent(finding.message or "", "    ")


def _totals(findings: Sequence[_Finding]) -> str:
    if not findings:
        return "Every run has ended, so a deploy can strand none."
    totals = Counter(finding.outcome for finding in findings)
    parts = ", ".join(f"{number:,} {outcome}" for outcome, number in totals.items())
    return f"Checked {count(len(findings), 'run')}: {parts}."
