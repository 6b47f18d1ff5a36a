"""Writes docs/reference.md from the code's signatures and docstrings: make reference"""

import enum
import inspect
import re
from pathlib import Path

from tests.support import surface
from tests.support.reference_topics import CONTRACTS, FOR_STORES, INSTANCES, TOPICS, TWINS

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"

OPENING = """\
# Reference

Every public name, under the page that explains it. All are [kept](guarantees.md#what-is-stable).
The package is typed, so your editor has the arguments' types. `=...` marks an option whose default
is on that page. A class also has the members of those that it derives from. One that is shown
without arguments takes none of its own, or is made for you. For the commands, see
[The command line](cli.md).

<!-- `make reference` writes this page from the docstrings. Edit those. -->
"""


def _default(value):
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if type(value) is str:
        return f'"{value}"'
    is_plain = value is None or type(value) in (bool, int, float, bytes) or value == ()
    return repr(value) if is_plain else "..."


def _line(code, summary):
    return f"- `{code}`" + (f"<br>{summary.strip()}" if summary.strip() else "")


def _listed(names):
    return ", ".join(f"`{name}`" for name in names)


def _function_line(name, function, summary, *, is_method=False):
    is_awaited, result = surface.result_of(function)
    parameters = surface.parameters_of(function, is_method=is_method)
    call = name + surface.signature_text(parameters, _default) + (f" -> {result}" if result else "")
    return _line(f"await {call}" if is_awaited else call, summary)


def _class_line(name, cls):
    summary, bases = surface.summary_of(cls), surface.bases_of(cls)
    if issubclass(cls, enum.Enum):
        return _line(name, f"{summary} One of {_listed(each.name for each in cls)}.")
    if nearest := [b for b in bases if not any(b in other.__mro__[1:] for other in bases)]:
        summary += f" Derives from {' and '.join(f'`{base.__name__}`' for base in nearest)}."
    parameters = None if name in FOR_STORES else surface.constructor_of(cls)
    call = "" if parameters is None else surface.signature_text(parameters, _default)
    return _line(name + call, summary)


def _member_lines(name, cls, package):
    bases = [base for base in surface.bases_of(cls) if base.__module__.startswith("outlast")]
    left_out = {*surface.PROTOCOLS, *getattr(cls, "__members__", ())}
    left_out.update(*map(surface.members_of, bases), FOR_STORES.get(name, "").split())
    members = {key: each for key, each in surface.members_of(cls).items() if key not in left_out}
    if name in TWINS:
        same = sorted(members.keys() & surface.members_of(getattr(package, TWINS[name])))
        yield f"- As `{TWINS[name]}` has them: {_listed(same)}"
        members = {key: each for key, each in members.items() if key not in same}
    if fields := [each for each in members.values() if each.function is None]:
        yield f"- Fields: {', '.join(map(_field, fields))}"
    instance = INSTANCES.get(name) or re.findall("[A-Z][a-z]*", name)[-1].lower()
    for key, each in sorted(members.items()):
        if each.is_method:
            yield _function_line(f"{instance}.{key}", each.function, each.summary, is_method=True)
        elif each.function is not None:
            _, result = surface.result_of(each.function)
            yield _line(f"{instance}.{key}" + (f": {result}" if result else ""), each.summary)


def _field(member):
    code = f"`{member.name}: {member.type}`" if member.type else f"`{member.name}`"
    return f"{code} ({member.summary.removesuffix('.')})" if member.summary else code


def _entry(name, package):
    thing = getattr(package, name)
    if inspect.isfunction(thing):
        return [_function_line(name, thing, surface.summary_of(thing))]
    if inspect.isclass(thing):
        members = _member_lines(name, thing, package)
        return [_class_line(name, thing), *(f"  {line}" for line in members)]
    alternatives = " | ".join(surface.alternatives_of(thing))
    return [_line(f"{name} = {alternatives}" if alternatives else name, "")]


def _link(page):
    title = (PAGE.parent / page).read_text("utf-8").splitlines()[0].removeprefix("# ")
    return f"[{title}]({page})"


def _section(package):
    home, others = TOPICS[package.__name__]
    placed = {name: page for page, names in others.items() for name in names.split()}
    assert placed.keys() <= set(package.__all__), f"not exported: {placed.keys() - package.__all__}"
    lines = ["", f"## `{package.__name__}`"]
    for page in (home, *others):
        lines += ["", f"**{_link(page)}**", ""]
        names = [name for name in package.__all__ if placed.get(name, home) == page]
        for name in sorted(names, key=lambda name: (name.endswith("Error"), name.lower())):
            lines += _entry(name, package)
    return lines


def _contracts():
    yield from ("", "## Contract modules", "")
    yield "For the authors of backends. Each module's source describes its names."
    yield from ("", "| Module | Page | Names |", "|---|---|---|")
    for module in surface.contracts():
        name = module.__name__
        yield f"| `{name}` | {_link(CONTRACTS[name])} | {_listed(module.__all__)} |"


def render():
    sections = [line for package in surface.packages() for line in _section(package)]
    return OPENING + "\n".join([*sections, *_contracts()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
