"""Resolving a config. The order is: `default` and `paper`, the method's changes, other recipes, and `key=value`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ncenet.config import trust
from ncenet.config.parsing import build, check_keys, flatten, keys_of, locate, lower_keys, read_yaml
from ncenet.config.schema import NULLS, Config, is_file_method
from ncenet.errors import NcenetError
from ncenet.outputs import RUN_RECORD

SHIPPED = Path(__file__).parent
DEFAULT, PAPER = SHIPPED / "default.yaml", SHIPPED / "paper.yaml"


def load_config(recipe: str | Path = "default", overrides: Mapping[str, Any] | None = None) -> Config:
    """Return the checked config for a recipe's name or file, with the dotted keys of `overrides` changed."""
    overrides = lower_keys(overrides or {})
    beneath: dict[str, Any] = {}
    above: dict[str, Any] = {}  # These take precedence over the method's own changes.
    from_a_run: set[str] = set()
    for path, values in _recipe_chain(locate("recipe", recipe, SHIPPED), ()):
        from_a_run = set(values) if _is_in_a_run(path) else from_a_run - values.keys()
        (beneath if path in (DEFAULT, PAPER) else above).update(values)
    # `frozen` trains no sessions, so asking for epochs selects `ncenet`, unless `frozen` is named along with them.
    recipe_has_epochs = (beneath | above)["incremental.epochs"] != "0"
    chose_method = "method" in overrides or ("method" in above and recipe_has_epochs)
    above |= overrides

    # The general keys are checked first, because importing a method imports torch and may run a user's file.
    config = _general_config(beneath | above)
    trust.check_settings(config, from_a_run - overrides.keys())
    if config.method == "frozen" and config.incremental.epochs and not chose_method:
        config = config.model_copy(update={"method": "ncenet"})

    from ncenet.methods import registry
    from ncenet.recipes.effects import refuse_unused

    method = registry.find_method(config)
    values = beneath | registry.recipe_changes(method) | above | {"method": config.method}
    config = _with_sections(_general_config(values), values, registry.all_sections(method))
    method.check_config(config)
    refuse_unused(config, overrides)
    return registry.without_unused_sections(config)


def usual_settings(method: str) -> dict[str, Any]:
    """Return, by dotted key, what `default` gives with this method. A method's file is not run."""
    from ncenet.methods import Method, registry

    if not is_file_method(method):
        return flatten(load_config("default", {"method": method}))
    config = _general_config(read_yaml(DEFAULT) | registry.recipe_changes(Method))
    return flatten(_with_sections(config, {}, registry.all_sections(Method)))


def _general_config(values: Mapping[str, Any]) -> Config:
    """Build the config without the sections that belong to methods."""
    return build(Config, {key: value for key, value in values.items() if not _is_a_methods_key(key)})


def _is_a_methods_key(key: str) -> bool:
    return "." in key and key.partition(".")[0] not in Config.model_fields


def _with_sections(config: Config, values: Mapping[str, Any], sections: Mapping[str, Any]) -> Config:
    """Add the methods' sections, each checked against its own schema."""
    valid = [*keys_of(Config), *(key for name, schema in sections.items() for key in keys_of(schema, f"{name}."))]
    check_keys(filter(_is_a_methods_key, values), valid)
    built = {name: build(schema, values, section=name).model_dump(mode="json") for name, schema in sections.items()}
    return Config.model_validate(config.model_dump() | built)


def _recipe_chain(path: Path, children: tuple[Path, ...]) -> list[tuple[Path, dict[str, Any]]]:
    """Return each recipe's file and values, from `default` through those that `path` extends to `path` itself."""
    if path.resolve() in children:
        raise NcenetError(f"The recipe {path} extends itself.")
    values = read_yaml(path)
    if path == DEFAULT:
        return [(path, values)]
    if values.get("backbone.weights", "").lower() not in NULLS:
        values["backbone.weights"] = path.parent / Path(values["backbone.weights"]).expanduser()
    if is_file_method(values.get("method", "")):
        values["method"] = path.parent / Path(values["method"]).expanduser()
    if "extends" in values and _is_in_a_run(path):
        raise NcenetError(f"{path} lies in a run folder, so it cannot extend another recipe. Move it out.")
    parent = locate("recipe", values.pop("extends", "default"), SHIPPED, path.parent)
    return [*_recipe_chain(parent, (*children, path.resolve())), (path, values)]


def _is_in_a_run(recipe: Path) -> bool:
    """Return whether a recipe came with a run folder, in which case the user did not choose the files it names."""
    return recipe.with_name(RUN_RECORD).exists()
