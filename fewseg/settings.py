"""Typed settings: the base class, and how files and KEY=VALUE pairs become one validated object."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from fewseg.errors import FewsegError, unknown


def _choices(kind: Any) -> dict[str, int]:
    """The numbers among which a setting chooses, by their text. pydantic takes any other number in quotes by itself."""
    literals = [part for part in (kind, *get_args(kind)) if get_origin(part) is Literal]
    return {str(choice): choice for part in literals for choice in get_args(part) if type(choice) is int}


class Settings(BaseModel):
    """Frozen settings. A docstring under a field is its entry in the settings reference."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_mistakes(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key, value in values.items():
                if key not in cls.model_fields:
                    raise ValueError(unknown("setting", str(key), cls._candidates(str(key))))
                kind = cls.model_fields[key].annotation
                if value is True and {int, float} & {kind, *get_args(kind)}:  # pydantic would take it for 1
                    raise ValueError(f"{key} is a number, not on or off.")
                if isinstance(value, str) and value.strip() in (choices := _choices(kind)):
                    values = {**values, key: choices[value.strip()]}
        return values

    @classmethod
    def _candidates(cls, key: str) -> list[str]:
        """What `key` may have meant: a setting of that very name in a section, else any setting here."""
        sections = {name: field.annotation for name, field in cls.model_fields.items()}
        inner = [f"{name}.{key}" for name, kind in sections.items() if key in getattr(kind, "model_fields", ())]
        return inner or list(cls.model_fields)


S = TypeVar("S", bound=BaseModel)


def validated(kind: type[S], values: Mapping[str, Any]) -> S:
    """Build `kind`, turning pydantic's report into one message with a line for each bad setting."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            where = ".".join(str(part) for part in fault["loc"])
            given = "" if isinstance(fault["input"], Mapping) else f" (got {fault['input']!r})"
            lines.append(f"{where or 'settings'}: {fault['msg'].removeprefix('Value error, ')}{given}")
        raise FewsegError("\n".join(lines)) from None


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Nest dotted keys and merge the layers; a later layer wins."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(key, str) and "." in key:
                key, rest = key.split(".", 1)
                value = {rest: value}
            if isinstance(value, Mapping):
                earlier = result.get(key)
                value = merged(earlier if isinstance(earlier, Mapping) else {}, value)
            result[key] = value
    return result


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The inverse of `merged`: one dotted key for each leaf."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping) and value
        flat |= flattened(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


_INT, _FLOAT = "tag:yaml.org,2002:int", "tag:yaml.org,2002:float"


class _Loader(yaml.CSafeLoader):
    """libyaml's, as it takes tabs in JSON. Numbers are as people mean them: in YAML 1.1, 010 is 8 and 1e3 is text."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag not in (_INT, _FLOAT)]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML lets a repeated key silently replace the first, and a whole section with it."""
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.YAMLError(f"{key.value!r} is given twice, again on line {key.start_mark.line + 1}.")
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(_INT, re.compile(r"[-+]?\d+(_\d+)*$"), None)
_Loader.add_implicit_resolver(_FLOAT, re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"), None)
_Loader.add_constructor(_INT, lambda loader, node: int(node.value))


def read_settings(path: str | Path) -> dict[str, Any]:
    """A YAML or JSON file of settings."""
    try:
        with Path(path).expanduser().open("rb") as file:
            values = yaml.load(file, _Loader)
    except OSError as error:
        raise FewsegError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise FewsegError(
            f"Cannot read the settings file {path}: {error}\n"
            "It must be YAML or JSON in UTF-8, with YAML indented by spaces, not tabs."
        ) from None
    if not isinstance(values, dict | None):
        raise FewsegError(f"{path} must hold 'key: value' lines, such as 'steps: 2000'.")
    return values or {}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`--set KEY=VALUE` pairs; values are YAML, so `[96, 96]` is a list and `null` is None."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise FewsegError(f"--set {assignment}: write KEY=VALUE, such as ema.decay=0.99.")
        try:
            values[key.strip()] = yaml.load(text, _Loader)
        except (yaml.YAMLError, ValueError):
            raise FewsegError(f"--set {assignment}: cannot read the value; write a list as [1, 2].") from None
    return values
