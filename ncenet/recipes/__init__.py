"""The shipped recipes, and resolving a run's config from a recipe, its method and `key=value` arguments."""

from ncenet.recipes.loading import load_config

__all__ = ["load_config"]
