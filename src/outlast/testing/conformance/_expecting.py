"""A kit's comparison, which names the field that differs: a repr may leave that one out."""

from dataclasses import fields, is_dataclass


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        if field := _differing_field(found, wanted):
            name, found, wanted = field
            what = f"{what}, in its {name}"
        raise AssertionError(f"{what}: expected {wanted!r:.500}, found {found!r:.500}.")


def _differing_field(found: object, wanted: object) -> tuple[str, object, object] | None:
    """The first one, and of dataclasses inside each other the innermost."""
    if is_dataclass(wanted) and type(found) is type(wanted):
        for name in (each.name for each in fields(wanted)):
            ours, theirs = getattr(wanted, name), getattr(found, name)
            if theirs != ours:
                return _differing_field(theirs, ours) or (name, theirs, ours)
    if isinstance(found, list | tuple) and isinstance(wanted, list | tuple):
        pairs = zip(found, wanted, strict=True) if len(found) == len(wanted) else ()
        return next((_differing_field(a, b) for a, b in pairs if a != b), None)
    return None
