"""Which settings have no effect on a run. An ablation of such a setting would look like a finding."""

from collections.abc import Collection

from ncenet.config import flatten
from ncenet.config.schema import RESNET, Config, is_file_method, section_name
from ncenet.errors import NcenetError
from ncenet.methods import Method, registry


def reads(method: str, key: str) -> bool:
    """Return whether a method can ever read a key. A method in a user's file may read any."""
    if is_file_method(method):
        return True
    method_class, section = registry.shipped_method(method), key.partition(".")[0]
    if section in registry.all_sections(Method) and section not in map(section_name, method_class.config_sections):
        return False
    if key == "discovery.min_images":
        return not method_class.has_head()
    return not {key, section} & set(method_class.unused_keys)


def why_unused(config: Config, key: str) -> str | None:
    """Return the end of the sentence "KEY has no effect ...", or None if the key has an effect."""
    section, _, name = key.partition(".")
    if is_file_method(config.method):
        return None
    if not reads(config.method, key):
        readers = ", ".join(method for method in registry.SHIPPED if reads(method, key))
        return f"on method={config.method}. These methods read it: {readers}."
    for_sessions = section == "incremental" or section in registry.all_sections(Method)
    if for_sessions and name != "epochs" and not config.incremental.epochs:
        return "with incremental.epochs=0. Add incremental.epochs=20."
    if name == "step_epochs" and getattr(config, section).schedule != "steps":
        return f"without {section}.schedule=steps."
    if key in ("backbone.trained_blocks", "compile") and config.backbone.name == RESNET:
        return f"on {RESNET}."
    return registry.shipped_method(config.method).why_unused(config, key)


def refuse_unused(config: Config, typed_keys: Collection[str]) -> None:
    """Refuse a typed change to a method's section if that method's sessions will not run."""
    if is_file_method(config.method):
        return
    for name, schema in registry.all_sections(Method).items():
        defaults = flatten(schema())
        for field, value in config.section(schema):
            key = f"{name}.{field}"
            runs = reads(config.method, key) and config.incremental.epochs
            if key in typed_keys and value != defaults[field] and not runs:
                raise NcenetError(f"{key} has no effect {why_unused(config, key)}")
