"""Finding the class for `method=`, among the shipped methods or in a user's file, and the settings that it owns."""

import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ncenet import methods
from ncenet.config.schema import Config, Section, is_file_method, section_name
from ncenet.errors import NcenetError, brief
from ncenet.methods import Method

SHIPPED: dict[str, type[Method]] = {
    name.lower(): value
    for name, value in vars(methods).items()
    if isinstance(value, type) and issubclass(value, Method) and value is not Method
}


def find_method(config: Config) -> type[Method]:
    """Return the class of the config's method. A class from a file gets the config's `options`."""
    if not is_file_method(config.method):
        return shipped_method(config.method)
    if not Path(config.method).is_file():
        raise NcenetError(f"method={config.method} is not a file.")
    method = _from_file(Path(config.method))
    for schema in method.config_sections:
        _check_section(schema)
    method.options = {**method.options, **{name: _option(method, name, text) for name, text in config.options.items()}}
    return method


def shipped_method(name: str) -> type[Method]:
    if name not in SHIPPED:
        raise NcenetError(f"method={name} is not possible: use {', '.join(sorted(SHIPPED))}, or a .py file.")
    return SHIPPED[name]


def recipe_changes(method: type[Method]) -> dict[str, Any]:
    """Return what a method changes in the recipe. A class does not inherit its parent's changes."""
    return dict(vars(method).get("recipe_changes", Method.recipe_changes))


def base_kind(name: str) -> str:
    """Return a value that methods share if they train the same base session. A class does not inherit its parent's."""
    return vars(SHIPPED[name]).get("base_kind", name) if name in SHIPPED else name


def all_sections(method: type[Method]) -> dict[str, type[Section]]:
    """Return, by name, the config sections of `method` and of every shipped method. A recipe may set any of them."""
    return {section_name(schema): schema for one in (*SHIPPED.values(), method) for schema in one.config_sections}


def without_unused_sections(config: Config) -> Config:
    """Drop the sections of other methods. A method in a user's file may read any, so it keeps them all."""
    if is_file_method(config.method):
        return config
    own = map(section_name, shipped_method(config.method).config_sections)
    return Config.model_validate(config.model_dump(exclude=config.method_sections.keys() - own))


def _from_file(path: Path) -> type[Method]:
    """Run the file from its source each time, because Python's bytecode cache can miss a quick edit."""
    module = sys.modules["ncenet_method"] = ModuleType("ncenet_method")
    module.__file__ = str(path)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f" at line {lines[-1]}" if lines else ""
        raise NcenetError(f"{path} fails{where}: {type(error).__name__}: {brief(error)}") from error
    found = {
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Method) and value.__module__ == module.__name__
    }
    leaves = [method for method in found if not method.__subclasses__()]
    if len(leaves) != 1:
        raise NcenetError(f"{path} must define one subclass of ncenet.methods.Method, and has {len(leaves)}.")
    return leaves[0]


def _check_section(schema: type[Section]) -> None:
    name = section_name(schema)
    if name in Config.model_fields:
        raise NcenetError(f"The section {schema.__name__} clashes with the general settings under '{name}'. Rename it.")
    for key, field in schema.model_fields.items():
        if key != key.lower() or not isinstance(field.default, bool | int | float | str | Path | None):
            raise NcenetError(
                f"{name}.{key} needs a lower-case name, and a default that is a number, a boolean or text."
            )


def _option(method: type[Method], name: str, text: str) -> object:
    if name not in method.options:
        raise NcenetError(
            f"{method.__name__} has no options.{name}. Its options are: {', '.join(method.options) or 'none'}."
        )
    wanted = type(method.options[name])
    try:
        return TypeAdapter(wanted).validate_python(text)
    except ValidationError:
        raise NcenetError(f"options.{name}={text} is not possible: its default is of type {wanted.__name__}.") from None
