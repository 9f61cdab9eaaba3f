"""Reading settings from YAML files and dotted keys into checked models."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from ncenet.config.schema import Config, Protocol
from ncenet.errors import NcenetError, brief, nearest

Model = TypeVar("Model", bound=BaseModel)
PROTOCOLS = Path(__file__).with_name("protocols")
MAX_BYTES = 64 * 1024
MAX_DEPTH = 3
OPTION = re.compile(r"options\.\w+")


def load_protocol(protocol: str | Path) -> Protocol:
    """Return the protocol with this name, or the one in this file."""
    path = locate("protocol", protocol, PROTOCOLS)
    return build(Protocol, read_yaml(path), where=f"{path}: ")


def overridden(settings: Model, overrides: Mapping[str, Any]) -> Model:
    """Return `settings` with the dotted keys of `overrides` changed. A method's sections are not checked again."""
    values, overrides = flatten(settings), lower_keys(overrides)
    sections = {name: section.model_dump() for name, section in (settings.model_extra or {}).items()}
    for name, section in sections.items():
        for field, old in section.items():
            new = overrides.pop(f"{name}.{field}", values.pop(f"{name}.{field}"))
            section[field] = old if new == old or str(new).lower() == str(old).lower() else str(new)
    return type(settings).model_validate(build(type(settings), values | overrides).model_dump() | sections)


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    """Return the dotted keys whose values differ, with both values. A section that one config lacks is ignored."""
    before, after = flatten(old), flatten(new)
    unshared = old.method_sections.keys() ^ new.method_sections.keys()
    keys = (key for key in after | before if key.partition(".")[0] not in unshared)
    return {key: (before.get(key), after.get(key)) for key in keys if before.get(key) != after.get(key)}


def flatten(settings: BaseModel) -> dict[str, Any]:
    """Return the values by dotted key."""
    values: dict[str, Any] = {}
    for name, value in settings:
        nested = isinstance(value, BaseModel | dict)
        values |= {f"{name}.{key}": leaf for key, leaf in dict(value).items()} if nested else {name: value}
    return values


def lower_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in values.items()}


def locate(kind: str, name: str | Path, shipped_folder: Path, relative_to: Path = Path()) -> Path:
    """Return the file of the shipped recipe or protocol with this name, or else the user's file."""
    shipped = {path.stem: path for path in sorted(shipped_folder.glob("*.yaml"), key=lambda path: path.stem)}
    if str(name).lower() in shipped:
        return shipped[str(name).lower()]
    path = relative_to / Path(name).expanduser()
    if not path.is_file():
        raise NcenetError(f"The {kind} '{name}' is neither a file nor one of: {', '.join(shipped)}.")
    return path


def read_yaml(path: Path) -> dict[str, Any]:
    """Return a file's values as text, by dotted key. YAML's own types would read 1e-4 as text and 010 as 8."""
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


def keys_of(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Yield the dotted keys that `model` declares."""
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from keys_of(field.annotation, f"{prefix}{name}.")
        elif prefix + name != "options":
            yield prefix + name


def check_keys(keys: Iterable[str], valid: Sequence[str], where: str = "") -> None:
    for key in keys:
        if key not in valid:
            related = [name for name in valid if key in name.split(".")]
            raise NcenetError(
                f"{where}Unknown key '{key}'. Did you mean {' or '.join(related) or nearest(key, valid)}?"
            )


def build(model: type[Model], values: Mapping[str, Any], section: str = "", where: str = "") -> Model:
    """Check dotted `values` against `model`. With a `section`, only its keys are used. `where` starts any message."""
    prefix = section and f"{section}."
    values = {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
    check_keys((key for key in values if not (model is Config and OPTION.fullmatch(key))), [*keys_of(model)], where)
    tree: dict[str, Any] = {}
    for key, value in values.items():
        parent, _, name = key.rpartition(".")
        (tree.setdefault(parent, {}) if parent else tree)[name] = str(value)
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        raise NcenetError(where + " ".join(_explain(problem, prefix) for problem in error.errors())) from None


def _explain(problem: Mapping[str, Any], prefix: str) -> str:
    key, reason = ".".join(problem["loc"]), problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        return f"{prefix}{key} is missing."
    if not key:
        return f"{reason}."
    return f"{prefix}{key}={problem['input']} is not possible: {reason[0].lower()}{reason[1:]}."
