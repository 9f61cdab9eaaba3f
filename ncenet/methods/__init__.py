"""Methods, by the name that `method=` takes."""

from ncenet.methods.method import Method
from ncenet.methods.ncenet import NCENet

METHODS: dict[str, type[Method]] = {"ncenet": NCENet}

__all__ = ["METHODS", "Method"]
