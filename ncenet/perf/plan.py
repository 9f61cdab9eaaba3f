"""What `ncenet benchmark` is asked to time, and the tables that it prints."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import version
from typing import Any, NamedTuple

from ncenet.config import Config
from ncenet.errors import NcenetError
from ncenet.recipes import load_config
from ncenet.runtime import launcher

# Each part is the function `measure_PART` of a module. Those on training run on any number of ranks.
TRAINING = {"step": "step", "trunk": "trunk", "session": "session", "memory": "memory"}
OTHERS = {
    "prepare": "commands",
    "discover": "catalogue",
    "predict": "catalogue",
    "loaded": "catalogue",
    "photos": "photos",
    "kmeans": "kmeans",
    "startup": "commands",
}
EPOCHS = 20


class Table(NamedTuple):
    title: str
    rows: dict[str, dict[str, float]]  # By case, and then by column.
    remarks: Sequence[str] = ()


@dataclass
class Plan:
    recipe: str | None
    settings: Mapping[str, Any]
    seconds: float
    scale: float
    baselines: bool
    baseline_steps: dict[str, float] = field(default_factory=dict)  # Each baseline's seconds, once `step` has run.

    def __post_init__(self) -> None:
        if not 0.001 <= self.scale <= 20:
            raise NcenetError(f"The scale must be from 0.001 to 20, not {self.scale:g}.")
        if not 0 <= self.seconds <= 3600:
            raise NcenetError(f"The seconds must be from 0 to 3600, not {self.seconds:g}.")
        self.config("paper")

    def machine(self) -> str:
        from ncenet.runtime.accelerator import describe_hardware, join

        versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "timm", "scikit-learn", "pillow"))
        return f"On {describe_hardware(join())}, with random weights. {versions}."

    def config(self, recipe: str, settings: Mapping[str, Any] | None = None) -> Config:
        """Return a part's own recipe and settings, overridden by those that the user gave."""
        return load_config(self.recipe or recipe, {"incremental.epochs": EPOCHS, **(settings or {}), **self.settings})

    def ncenet_config(self, recipe: str, settings: Mapping[str, Any] | None = None) -> Config:
        config = self.config(recipe, settings)
        if config.method == "frozen":  # It is NCENet without incremental epochs.
            config = config.model_copy(update={"method": "ncenet"})
        if config.method != "ncenet":
            raise NcenetError(f"This part of the benchmark is for method=ncenet, not {config.method}.")
        return config

    def scaled(self, count: int, fewest: int = 1) -> int:
        return max(fewest, round(self.scale * count))

    def run(self, parts: Sequence[str]) -> Iterator[Table]:
        for part in parts:
            yield getattr(import_module(f"ncenet.perf.{(TRAINING | OTHERS)[part]}"), f"measure_{part}")(self)


def choose_parts(names: str | None) -> list[str]:
    """Parse a list of parts. They run in a fixed order, because `session` uses the timings of `step`."""
    possible = list(TRAINING if launcher.processes() > 1 else TRAINING | OTHERS)
    asked = possible if names is None else [name.strip().lower() for name in names.split(",")]
    for name in asked:
        if name not in possible:
            problem = "runs in one process" if name in OTHERS else "is not a part of the benchmark"
            raise NcenetError(f"'{name}' {problem}. Choose from {', '.join(possible)}.")
    return [name for name in possible if name in asked]


def model_name(config: Config) -> str:
    return f"{config.backbone.name} at {config.backbone.image_size} px"


def with_epochs(config: Config, base: int, incremental: int) -> Config:
    stages = {"base": base, "incremental": incremental}
    update = {name: getattr(config, name).model_copy(update={"epochs": epochs}) for name, epochs in stages.items()}
    return config.model_copy(update=update)


def with_views(config: Config, views: int) -> Config:
    return config.model_copy(update={"cache": config.cache.model_copy(update={"views": views})})
