"""Lays text out for people: counts, clipped lines and columns."""

from collections.abc import Sequence

from outlast._model.limits import printable

# For a last column. With less than the least, it moves to a line of its own.
_LEAST_ROOM = 40
_MOST_ROOM = 200


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def clip(text: str, most_chars: int) -> str:
    return text if len(text) <= most_chars else f"{text[: most_chars - 3]}..."


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def ends_of(lines: Sequence[str], first: int, last: int, advice: str = "") -> list[str]:
    """The first and the last lines, and between them how many are left out."""
    left_out = len(lines) - first - last
    if left_out <= 1:
        return list(lines)
    gap = f"... {count(left_out, 'line')} left out{advice}"
    return [*lines[:first], gap, *lines[len(lines) - last :]]


def columns(rows: Sequence[Sequence[str]], width: int | None = None) -> list[str]:
    """Aligned rows. Only the last column is cut to fit, so that ids can be copied."""
    cells = [[cell if cell.isprintable() else one_line(cell) for cell in row] for row in rows]
    widths = [max(map(_width_of, column)) for column in zip(*cells, strict=True)][:-1]
    room = _MOST_ROOM if width is None else width - sum(widths) - 2 * len(widths)
    lines = []
    for *row, last in cells:
        start = "".join(
            cell + " " * (most - _width_of(cell) + 2)
            for cell, most in zip(row, widths, strict=True)
        )
        if width is None or room >= _LEAST_ROOM or len(last) <= max(room, 0):
            lines.append((start + clip(last, room)).rstrip())
        else:
            lines += [start.rstrip(), clip(f"  {last}", max(width, _LEAST_ROOM))]
    return lines


def _width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
