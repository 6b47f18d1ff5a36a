"""Takes pydantic's `ValidationError`, whose state lives in Rust, apart and together again."""

from typing import Any

IDENTITY = {"module": "pydantic_core._pydantic_core", "name": "ValidationError"}


def is_validation_error(exception: BaseException) -> bool:
    cls = type(exception)
    return (cls.__module__, cls.__qualname__) == (IDENTITY["module"], IDENTITY["name"])


def parts_of(error: Any) -> dict[str, Any]:
    """What `rebuild` needs, as values."""
    text = str(error)
    problems = error.errors(include_url=True)
    # What `hide_input_in_errors` keeps out of logs stays out of the journal too.
    hidden = "input_value=" not in text
    for problem in problems:
        problem["custom"] = problem.pop("url", None) is None
        if hidden:
            problem["input"] = None
    parts = {"title": error.title, "problems": problems, "hidden": hidden, "source": "python"}
    # Some messages are worded for JSON, and nothing else tells where the input came from.
    return parts if str(rebuild(parts)) == text else parts | {"source": "json"}


def rebuild(parts: dict[str, Any]) -> Exception:
    """Data chooses nothing that is called here: it only fills in pydantic's own error."""
    from pydantic_core import PydanticCustomError, ValidationError

    problems: list[Any] = []
    for problem in parts["problems"]:
        details = {key: problem[key] for key in ("type", "loc", "input", "ctx") if key in problem}
        if problem["custom"]:
            details["type"] = PydanticCustomError(
                problem["type"], problem["msg"], problem.get("ctx")
            )
        problems.append(details)
    return ValidationError.from_exception_data(
        parts["title"], problems, parts["source"], parts["hidden"]
    )
