"""Match the column names that people type to the ones in their tables."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from personas.errors import InputError


def normalise(name: str) -> str:
    """Return the same text for `Loan Amount ` and `loan_amount`."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def find(name: str, names: Sequence[str]) -> str | None:
    """Return the exact name if it is there, else the only one that differs in case or spacing."""
    if name in names:
        return name
    matches = [other for other in names if other == name.strip()]
    matches = matches or [other for other in names if normalise(other) == normalise(name)]
    if len(matches) > 1:
        raise InputError(f"{name!r} could mean any of the columns {matches}; spell it exactly")
    return matches[0] if matches else None


def match(wanted: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Apply `find` to many names at once. Those that are not there are left out."""
    exact, alike = set(wanted) & set(names), defaultdict(list)
    for name in (name for name in names if name not in exact):
        alike[normalise(name)].append(name)
    found = {name: name if name in exact else find(name, alike[normalise(name)]) for name in wanted}
    return {name: there for name, there in found.items() if there is not None}


def require(name: str, names: Sequence[str], role: str) -> str:
    if (found := find(name, names)) is not None:
        return found
    close = difflib.get_close_matches(name, names, n=1)
    listed = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
    hint = f"did you mean {close[0]!r}?" if close else f"its columns are {listed}"
    raise InputError(f"{role} names {name!r}, which is not a column of the input; {hint}")


def expand(patterns: Sequence[str], names: Sequence[str], role: str) -> dict[str, str]:
    """Return the columns that these name, each with what a `*` stands for, or its own name."""
    found: dict[str, str] = {}
    for pattern in patterns:
        if "*" not in pattern or pattern in names:
            name = require(pattern, names, role)
            found[name] = name
            continue
        matches = re.compile(re.escape(pattern).replace(r"\*", "(.+)"), re.IGNORECASE).fullmatch
        if not (matched := {name: "_".join(m.groups()) for name in names if (m := matches(name))}):
            raise InputError(f"{role} has the pattern {pattern!r}, which matches no column")
        found |= matched
    return found


def distinct(header: Sequence[str]) -> list[str]:
    """Trim a header, name its unnamed columns and number its repeats."""
    names: dict[str, None] = {}
    for cell in header:
        name = base = cell.strip() or "unnamed"
        repeat = 1
        while name in names:
            repeat += 1
            name = f"{base}_{repeat}"
        names[name] = None
    return list(names)
