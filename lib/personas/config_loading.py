"""Load settings from YAML, then from `--set` overrides, then from flags.

Every fault is reported at once.
"""

import copy
import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic
import yaml

from personas.config import OwnRegressor, Section, Settings
from personas.errors import SettingsError
from personas.methods import method_for

_NAME_CLASSES = ("select.positive", "select.payoff")


class _Loader(yaml.SafeLoader):
    """Read YAML, with `1e-4` as a number. PyYAML alone takes it for text."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789")
)


def load_settings(
    text: str | bytes = "", overrides: Iterable[str] = (), flags: Mapping[str, Any] | None = None
) -> Settings:
    """Build the settings from their three sources, of which the later wins.

    `text` is YAML, `overrides` are `key.path=value`, and `flags` maps key paths to values.
    """
    try:
        tree = _parse(text) or {}
    except yaml.YAMLError as error:
        raise SettingsError(f"--config is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(tree, dict):
        raise SettingsError("--config must hold a mapping, such as 'seed: 1'")
    for key, value in [*map(_parse_override, overrides), *(flags or {}).items()]:
        _assign(tree, key, value)
    try:
        return method_for(Settings.model_validate(tree)).settings
    except pydantic.ValidationError as error:
        raise SettingsError("; ".join(map(_describe, error.errors()))) from None


def _parse(text: str | bytes, key: str = "") -> Any:
    """Read the YAML for a key. Classes stay as written, or `yes` would turn into `True`."""

    def merged(typed: Any, written: Any, key: str) -> Any:
        if key.startswith(_NAME_CLASSES) and typed is not None:
            return written
        if key not in ("", "select") or not isinstance(typed, dict):
            return typed
        return {
            name: merged(each, written.get(name, each), f"{key}.{name}".lstrip("."))
            for name, each in typed.items()
        }

    return merged(yaml.load(text, _Loader), yaml.load(text, yaml.BaseLoader), key)


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not equals:
        raise SettingsError(f"--set takes KEY=VALUE, such as seed=1, and got {override!r}")
    try:
        value = _parse(text, key.strip()) if len(text) > 1 or text.isdigit() else text
    except yaml.YAMLError:
        value = text  # such as %y-%b
    is_name = key.strip().startswith("data.") and not isinstance(value, list | dict | str | None)
    return key.strip(), text.strip() if is_name else value  # a column may be called 007 or no


def _path(key: str, section: type[Section] = Settings) -> list[str]:
    """Return a key's parts. The name of a column or an algorithm may hold dots of its own."""
    first, _, rest = key.partition(".")
    if not rest or first not in section.model_fields:
        return key.split(".")
    field = section.model_fields[first]
    if isinstance(field.default, Section):
        return [first, *_path(rest, type(field.default))]
    if first == "regressors":
        name, *own = re.split(
            rf"\.(?=(?:{'|'.join(OwnRegressor.model_fields)})(?:\.|$))", rest, maxsplit=1
        )
        return [first, name, *(own[0].split(".") if own else [])]
    return [first, rest] if first in ("types", "costs") else key.split(".")


def _assign(tree: dict[str, Any], key: str, value: Any) -> None:
    *parents, leaf = _path(key)
    for parent in parents:
        if not isinstance(tree.get(parent), dict):
            tree[parent] = {}
        tree = tree[parent]
    tree[leaf] = copy.deepcopy(value)  # later keys are assigned into it


def _describe(error: Mapping[str, Any]) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(key, [*Settings.model_fields, *Settings().leaves()], n=1)
        hint = f"did you mean {close[0]}?" if close else "docs/settings.md lists them all"
        return f"unknown setting {key} ({hint})"
    message = error["msg"].removeprefix("Value error, ")
    if isinstance(error["input"], dict):
        return f"{key}: {message}" if key else message
    return f"{key} is {error['input']!r}: {message}"
