"""From YAML files and `key=value` words to checked settings."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from ncenet.config.schema import NULLS, Config, Protocol
from ncenet.errors import NcenetError, brief, nearest

Model = TypeVar("Model", bound=BaseModel)
SHIPPED = Path(__file__).parent
MAX_BYTES = 64 * 1024
MAX_DEPTH = 3


def load_config(recipe: str | Path = "default", overrides: Mapping[str, Any] | None = None) -> Config:
    """The default recipe, overlaid by `recipe` (after whatever that extends) and then by dotted `overrides`."""
    values = _recipe(_locate("recipe", recipe), ())
    return _build(Config, values | {key.lower(): value for key, value in (overrides or {}).items()}, "")


def overridden(config: Config, overrides: Mapping[str, Any]) -> Config:
    return _build(Config, dict(_leaves(config)) | {key.lower(): value for key, value in overrides.items()}, "")


def load_protocol(protocol: str | Path) -> Protocol:
    path = _locate("protocol", protocol)
    return _build(Protocol, _read(path), f"{path}: ")


def differences(old: BaseModel, new: BaseModel) -> dict[str, tuple[Any, Any]]:
    """The dotted keys whose values differ, with both values."""
    before, after = dict(_leaves(old)), dict(_leaves(new))
    return {key: (before[key], after[key]) for key in after if before[key] != after[key]}


def _leaves(model: BaseModel, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in model:
        if isinstance(value, BaseModel):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _locate(kind: str, name: str | Path, relative_to: Path = Path()) -> Path:
    shipped = {path.stem: path for path in sorted((SHIPPED / f"{kind}s").glob("*.yaml"))}
    if str(name).lower() in shipped:
        return shipped[str(name).lower()]
    path = relative_to / Path(name).expanduser()
    if not path.is_file():
        raise NcenetError(f"The {kind} '{name}' is neither a file nor one of: {', '.join(shipped)}.")
    return path


def _recipe(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise NcenetError(f"The recipe {path} extends itself.")
    values = _read(path)
    if path == _locate("recipe", "default"):
        return values
    if values.get("backbone.weights", "").lower() not in NULLS:
        values["backbone.weights"] = path.parent / Path(values["backbone.weights"]).expanduser()
    parent = _locate("recipe", values.pop("extends", "default"), path.parent)
    return _recipe(parent, (*children, path.resolve())) | values


def _read(path: Path) -> dict[str, Any]:
    """Dotted keys to strings. The schema alone decides types: YAML itself takes 1e-4 for text and 010 for 8."""
    if path.stat().st_size > MAX_BYTES:
        raise NcenetError(f"{path} is over {MAX_BYTES // 1024} KB, too large for a settings file.")
    try:
        with path.open("rb") as file:
            root = yaml.compose(file, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise NcenetError(f"{path} is not valid YAML: {brief(error)}") from error
    values: dict[str, Any] = {}

    def visit(node: yaml.Node, key: tuple[str, ...]) -> None:
        where, dotted = f"{path}, line {node.start_mark.line + 1}", ".".join(key)
        if isinstance(node, yaml.MappingNode) and len(key) < MAX_DEPTH:
            for name, child in node.value:
                visit(child, (*key, str(name.value).lower()))
        elif not key or not isinstance(node, yaml.ScalarNode):
            raise NcenetError(f"{where}: expected `{dotted or 'key'}: value`, with a single value.")
        elif dotted in values:
            raise NcenetError(f"{where}: {dotted} is set twice.")
        else:
            values[dotted] = node.value

    if root is None:
        raise NcenetError(f"{path} has no settings in it.")
    visit(root, ())
    return values


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def _build(model: type[Model], values: Mapping[str, Any], where: str) -> Model:
    valid = list(_keys(model))
    tree: dict[str, Any] = {}
    for key, value in values.items():
        if key not in valid:
            related = [name for name in valid if key in name.split(".")]
            raise NcenetError(
                f"{where}Unknown key '{key}'. Did you mean {' or '.join(related) or nearest(key, valid)}?"
            )
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = str(value)
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        raise NcenetError(where + " ".join(_explain(problem) for problem in error.errors())) from None


def _explain(problem: Mapping[str, Any]) -> str:
    key, reason = ".".join(problem["loc"]), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        return f"{key} is missing."
    return f"{key}={problem['input']} is not possible: {reason[0].lower()}{reason[1:]}." if key else f"{reason}."
