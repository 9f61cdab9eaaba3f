"""Arguments that several commands take."""

from collections import Counter
from typing import Annotated

from typer import Argument, Option

from ncenet.errors import NcenetError

Settings = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Changes to the recipe, such as base.epochs=10.")
]
Recipe = Annotated[
    str, Option(metavar="NAME|FILE", help="Such as default, small, paper or frost-cifar100, or a YAML file.")
]


def parse_settings(settings: list[str] | None, lists: bool = False) -> dict[str, str]:
    """Parse `key=value` words. A repeated key takes its last value, but a sweep's `lists` refuse one."""
    if bad := [word for word in settings or [] if "=" not in word]:
        form = "key=value,value with no space, such as seed=0,1" if lists else "key=value, such as base.epochs=10"
        raise NcenetError(f"'{bad[0]}' is not a setting. Write {form}.")
    pairs = [(key.strip().lower(), value.strip()) for key, _, value in (word.partition("=") for word in settings or [])]
    if lists and (twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]):
        raise NcenetError(f"{twice[0]} is given twice. List its values once, with commas between them.")
    return dict(pairs)
