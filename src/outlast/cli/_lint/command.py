"""The command itself: its options, its output and its exit code."""

import sys
from collections.abc import Iterator
from dataclasses import asdict

import click

from outlast._showing.text import count
from outlast.cli._completion.files import files
from outlast.cli._exits import Exit, Stop
from outlast.cli._lint.rules import Finding
from outlast.cli._options import no_database_options
from outlast.cli._streams import Stdout


@click.command(short_help="Find what would break replay in workflows' source.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, shell_complete=files(".py"))
@no_database_options
def lint(paths: tuple[str, ...], as_json: bool) -> None:
    """Find what would break replay in the bodies of workflows, and in what they call.

    Each PATH is a Python file, or a folder of them. The source is read, and never imported. To
    accept a line, end it with `# outlast: ignore[RULE]`.
    """
    from outlast.cli._lint.checking import check

    stdout = Stdout(sys.stdout)
    report = check(paths)
    files = count(report.files, "file")
    if as_json:
        stdout.json([asdict(finding) for finding in report.findings])
    elif report.findings or report.workflows:
        total = count(len(report.findings), "finding") if report.findings else "no findings"
        stdout.lines(line for finding in report.findings for line in _as_text(finding))
        stdout.lines([f"Checked {count(report.workflows, 'workflow')} in {files}: {total}."])
    if report.findings:
        raise Stop(Exit.FAILED)
    if not report.workflows:
        raise Stop(
            Exit.NOTHING_DONE,
            f"Found no workflow in {files}, so nothing was checked. Give the files or folders that "
            "have your @workflow functions and classes.",
        )


def _as_text(finding: Finding) -> Iterator[str]:
    place = finding.file if finding.line is None else f"{finding.file}:{finding.line}"
    yield f"{place}: {finding.rule}: {finding.message}"
    if finding.chain:
        hops = [f"{hop.calls} ({hop.file}:{hop.line})" for hop in finding.chain]
        if finding.chain_left_out:
            hops.insert(-1, f"... {count(finding.chain_left_out, 'call')} left out")
        yield f"    {finding.workflow} calls {' -> '.join(hops)}"
    yield f"    {finding.remedy}"
