"""Arguments that several commands take."""

from typing import Annotated

from typer import Argument, Option

from ncenet.errors import NcenetError

Settings = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Changes to the recipe, such as base.epochs=10.")
]
Recipe = Annotated[
    str, Option(metavar="NAME|FILE", help="Such as default, small, paper or frost-cifar100, or a YAML file.")
]


def parse_settings(settings: list[str] | None) -> dict[str, str]:
    if bad := [word for word in settings or [] if "=" not in word]:
        raise NcenetError(f"'{bad[0]}' is not a setting. Write key=value, such as base.epochs=10.")
    return {key.strip(): value.strip() for key, _, value in (word.partition("=") for word in settings or [])}
