"""From `method=` to a class."""

import sys
import traceback
from pathlib import Path
from types import ModuleType

from pydantic import TypeAdapter, ValidationError

from ncenet.config import Config
from ncenet.errors import NcenetError, brief
from ncenet.methods import GCD, AutoNovel, FRoST, Frozen, Happy, Method, NCENet

BUILT_IN: dict[str, type[Method]] = {
    kind.__name__.lower(): kind for kind in (NCENet, Frozen, GCD, FRoST, AutoNovel, Happy)
}


def load_method(config: Config) -> type[Method]:
    """A file's class has the config's `options` in place of its defaults."""
    kind = BUILT_IN.get(config.method)
    if kind is None:
        kind = _from_file(Path(config.method))
        kind.options = {**kind.options, **{name: _option(kind, name, text) for name, text in config.options.items()}}
    config.check_naming(kind.has_head())
    return kind


def _from_file(path: Path) -> type[Method]:
    """Run afresh each time, and from its source: Python's own bytecode cache can miss a quick edit."""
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
    leaves = [kind for kind in found if not kind.__subclasses__()]
    if len(leaves) != 1:
        raise NcenetError(f"{path} must define one subclass of ncenet.methods.Method, and has {len(leaves)}.")
    return leaves[0]


def _option(kind: type[Method], name: str, text: str) -> object:
    if name not in kind.options:
        raise NcenetError(
            f"{kind.__name__} has no options.{name}. Its options are: {', '.join(kind.options) or 'none'}."
        )
    wanted = type(kind.options[name])
    try:
        return TypeAdapter(wanted).validate_python(text)
    except ValidationError:
        raise NcenetError(f"options.{name}={text} is not possible: its default is of type {wanted.__name__}.") from None
