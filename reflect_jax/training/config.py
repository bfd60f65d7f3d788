"""Loads a config with its overrides."""

import ast
import difflib
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the configs inside the package, and a checkout beside it.
BUNDLED_CONFIG_DIRECTORY = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class ConfigSource(NamedTuple):
    """How `load_config` built a config. A resumed run uses it to tell explicit values from defaults."""

    name: str
    """The file's stem, followed by `:variant` if there is one."""
    defaults: dict[str, Any]
    """The flattened values that the file supplied, and that no override replaced."""


def load_config(name: str, overrides: Mapping[str, str]) -> ConfigDict:
    """Reads "FILE.py[:variant]", or a bundled config by name, and applies `overrides`, whose values are text."""
    file, colon, variant = name.rpartition(":")
    if not colon or not variant.isidentifier():
        file, variant = name, ""
    path = Path(file)
    if not path.is_file() and path.parent in (Path(), Path("configs")):
        path = BUNDLED_CONFIG_DIRECTORY / f"{path.stem}.py"
    if not path.is_file():
        names = ", ".join(sorted(bundled.stem for bundled in BUNDLED_CONFIG_DIRECTORY.glob("*.py")))
        raise FileNotFoundError(f"{file}: no such config; the bundled configs are {names}")
    get_config: Callable[..., ConfigDict] = runpy.run_path(str(path))["get_config"]
    config = (get_config(variant) if variant else get_config()).lock()
    defaults = flatten_config(config)
    for key, text in overrides.items():
        if key not in defaults:
            closest_key = difflib.get_close_matches(key, defaults, 1, 0)[0]
            raise ValueError(f"the config has no key {key}; did you mean {closest_key}?")
        config.update_from_flattened_dict({key: _parse_override(key, text, defaults.pop(key))})
    _check_ranges(flatten_config(config))
    set_config_source(config, ConfigSource(f"{path.stem}:{variant}".removesuffix(":"), defaults))
    return config


def get_config_source(config: ConfigDict) -> ConfigSource:
    """Returns the source of `config`. One that `load_config` did not build has no name and no defaults."""
    return vars(config).get("_source", ConfigSource("", {}))


def set_config_source(config: ConfigDict, source: ConfigSource) -> None:
    """Attaches `source` as an attribute, which copies of `config` keep, and which is not a config key."""
    vars(config)["_source"] = source


def flatten_config(config: ConfigDict) -> dict[str, Any]:
    """Returns the values by dotted key."""
    return flatten_dict(config.to_dict(), sep=".")


def _parse_override(key: str, text: str, default: Any) -> Any:
    if isinstance(default, str):
        return text
    try:
        value = ast.literal_eval(text.capitalize() if isinstance(default, bool) else text)
    except (ValueError, SyntaxError):
        value = None
    if (type(value), type(default)) in ((int, float), (list, tuple)):
        value = type(default)(value)
    if type(value) is not type(default):
        raise ValueError(f"{key} takes {type(default).__name__} values such as {default}, not {text!r}")
    return value


def _check_ranges(values: dict[str, Any]) -> None:
    for key, value in values.items():
        is_count = key in ("steps", "batch_size", "data.size", "validation_examples") or key.endswith("_every")
        if is_count and value < 1:
            raise ValueError(f"{key} must be at least 1, not {value}")
        if key.endswith(("_share", "_probability")) and not 0 <= value <= 1:
            raise ValueError(f"{key} must be between 0 and 1, not {value}")
