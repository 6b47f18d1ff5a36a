"""Each shell's script, and the answers to it.

click finds the candidates. Its own scripts split a word at a colon, and put text on the line
unquoted, which a run's id must never be.
"""

import contextlib
import os
import re
import threading
import warnings
from collections.abc import Iterator

import click
from click.shell_completion import CompletionItem, ShellComplete, split_arg_string

_PATIENCE_S = 2.0  # for a database that is locked or away
_CURSOR = "\0"

# The line goes in the environment, where other users cannot read a password in it.
SCRIPTS = {
    "bash": r"""_outlast() {
    local kind word
    COMPREPLY=()
    while IFS=$'\t' read -r kind word; do
        COMPREPLY+=("$word")
        if [[ $kind == unfinished ]]; then compopt -o nospace; fi
    done < <(_OUTLAST_SHELL=bash _OUTLAST_LINE=${COMP_LINE:0:COMP_POINT} _OUTLAST_WORD=$2 \
        "${1/#\~\//$HOME/}" 2>/dev/null)
}
complete -F _outlast outlast""",
    "zsh": r"""#compdef outlast
_outlast() {
    local kind word
    local -a whole unfinished
    if [[ $PREFIX == '~'* ]]; then _files; return; fi
    _OUTLAST_SHELL=zsh _OUTLAST_LINE="${words[1,CURRENT-1]} $QIPREFIX$PREFIX" \
        ${(Q)~words[1]} 2>/dev/null | while IFS=$'\t' read -r kind word; do
        if [[ $kind == unfinished ]]; then unfinished+=("$word"); else whole+=("$word"); fi
    done
    _describe outlast whole -- unfinished -S ''
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _outlast; else compdef _outlast outlast; fi""",
    "fish": r"""function __outlast_complete
    set -lx _OUTLAST_SHELL fish
    set -lx _OUTLAST_LINE (commandline -cp | string collect)
    set -l program (commandline -opc)[1]
    type -q $program; and $program 2>/dev/null
end
complete -c outlast -f -a '(__outlast_complete)'""",
}


def answers(root: click.Command, shell: str) -> Iterator[str]:
    """The lines that the shell's script reads."""
    line = os.environ.get("_OUTLAST_LINE", "")
    words = split_arg_string(line + _CURSOR)
    before, typed = words[1:-1], words[-1].removesuffix(_CURSOR)
    option = found[0] if (found := re.match(r"--[\w-]+=", typed)) else ""
    for item in _candidates(root, before, typed):
        word, about = option + item.value, item.help or ""
        if not (word.startswith(typed) and (word + about).isprintable()):
            continue
        if shell == "bash":
            if (text := _for_bash(word.removeprefix(typed), line)) is not None:
                yield f"{item.type}\t{text}"
        elif word and shell == "zsh":
            escaped = re.sub(r"[:\\]", r"\\\g<0>", word)
            yield f"{item.type}\t{escaped}{about and ':'}{about}"
        elif word:
            yield f"{word}\t{about}"


def _candidates(root: click.Command, before: list[str], typed: str) -> list[CompletionItem]:
    """None if anything goes wrong or takes long, since someone is in the middle of typing."""
    found: list[CompletionItem] = []

    def look() -> None:
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            found.extend(ShellComplete(root, {}, "outlast", "").get_completions(before, typed))

    looking = threading.Thread(target=look, daemon=True)
    looking.start()
    looking.join(_PATIENCE_S)
    if looking.is_alive():
        os._exit(0)  # an ordinary exit would wait for the store's threads
    return found


def _for_bash(rest: str, line: str) -> str | None:
    """Bash replaces only what follows the last colon or quote, and quotes nothing itself."""
    kept = os.environ.get("_OUTLAST_WORD", "")
    unclosed = re.sub(r"""(?s)^(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^'"\\])*+""", "", line)[:1]
    if unclosed in ("'", '"'):
        return None if re.search(r"""['"\\$`!]""", rest) else kept + rest
    return kept.removesuffix(unclosed) + re.sub(r"[^\w@%+=:,./-]", r"\\\g<0>", rest)
