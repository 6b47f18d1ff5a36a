"""What a scenario is given, and the table that it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from benchmarks.databases import Databases

Figures: TypeAlias = dict[str, float]  # by a label that ends with the unit

_SMALLEST_SIZE = 10


@dataclass(frozen=True)
class Plan:
    databases: Databases
    scale: float
    minutes: float

    def scaled(self, size: int) -> int:
        return max(_SMALLEST_SIZE, round(size * self.scale))


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self, title: str) -> str:
        lines = [[title, *self.headings], ["---", *["--:"] * len(self.headings)], *self.rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)


Scenario: TypeAlias = Callable[[Plan], Table]


def shown(figure: float) -> str:
    return f"{figure:,.{0 if abs(figure) >= 100 or not figure else 1 if abs(figure) >= 10 else 2}f}"


def side_by_side(columns: Mapping[str, Figures]) -> Table:
    """The ratio is that of the last column to the first."""
    rows = []
    for label in next(iter(columns.values())):
        figures = [column[label] for column in columns.values()]
        ratio = f"{figures[-1] / figures[0]:.2f}" if figures[0] > 0 else "-"
        rows.append([label, *map(shown, figures), ratio])
    return Table([*columns, "Ratio"], rows)


def at_two_sizes(measure: Callable[[Databases, int], Figures], size: int, noun: str) -> Scenario:
    def scenario(plan: Plan) -> Table:
        tenth = plan.scaled(size // 10)
        return side_by_side(
            {f"{each:,} {noun}": measure(plan.databases, each) for each in (tenth, 10 * tenth)}
        )

    return scenario
