"""`outlast export`: a run's history as a file to commit."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import click

from outlast import RunHistory
from outlast._showing.documents import history_text, json_bytes
from outlast.cli._completion.files import files
from outlast.cli._database import opened_for, reader
from outlast.cli._exits import Exit, Mistake, Stop
from outlast.cli._options import common_options, generation_option, run_argument
from outlast.cli._streams import Stdout, note

_SQLITE_HEADER = b"SQLite format 3\0"


@click.command(short_help="Write a run's history as JSON.")
@run_argument
@click.option(
    "--out",
    metavar="FILE",
    default="-",
    shell_complete=files(),
    help="Where to write.  [default: stdout]",
)
@generation_option
@common_options
def export(
    run_id: str, out: str, generation: int | None, url: str | None, namespace: str, as_json: bool
) -> None:
    """Write a run's history as JSON, for `outlast replay` to check new code against."""
    history = asyncio.run(_read(url, namespace, run_id, generation))
    text = history_text(history)
    if out == "-":
        Stdout(sys.stdout).json_text(text)
        return
    try:
        _save(out, json_bytes(text))
    except OSError as error:
        raise Stop(Exit.STORAGE, f'Cannot write "{out}": {error.strerror}.') from None
    if as_json:
        Stdout(sys.stdout).json({"id": history.run_id, "file": out})
    else:
        note(f'Wrote the history of run "{history.run_id}" to {out}.')


async def _read(url: str | None, namespace: str, run_id: str, generation: int | None) -> RunHistory:
    async with opened_for(reader(url, namespace), run_id) as engine:
        return await engine.get_history(run_id, generation=generation)


def _save(given: str, content: bytes) -> None:
    """The file gets all of the content, or stays as it was."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111, which takes an unknown user literally
    if path.is_dir() or given.endswith(os.sep):
        raise Mistake(f'"{given}" is a folder. Give --out the path of a file.')
    if path.exists() and not path.is_file():
        path.write_bytes(content)  # a pipe or a device cannot be replaced
        return
    path = Path(os.path.realpath(path))
    if not path.parent.is_dir():
        raise Mistake(f'The folder of "{given}" does not exist. Create it first.')
    if _is_part_of_a_database(path):
        raise Mistake(f'"{given}" belongs to a database. Give --out another path.')
    draft = path.with_name(f".outlast-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _is_part_of_a_database(path: Path) -> bool:
    main_file = Path(str(path).removesuffix("-wal").removesuffix("-shm"))
    if not main_file.is_file():
        return False
    with main_file.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
