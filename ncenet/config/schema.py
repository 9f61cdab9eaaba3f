"""The type and range of every general setting.

Their defaults are in recipes/default.yaml. A method declares its own sections, with their defaults, in its own file.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_serializer, model_validator

from ncenet.errors import NcenetError, brief

RESNET = "resnet18-scratch"
NULLS = {"", "~", "null", "none"}
Count = Annotated[int, Field(ge=0)]
PositiveCount = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
AnyCase = BeforeValidator(lambda value: str(value).lower())
Nullable = BeforeValidator(lambda value: None if str(value).lower() in NULLS else value)
Precision = Literal["auto", "fp32", "bf16", "fp16"]


def is_file_method(method: str) -> bool:
    return method.lower().endswith(".py")


def short_side(size: int, crop: float) -> int:
    """Return the length that an image's short side is resized to before it is cropped to `size`."""
    return round(size / crop)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


class Section(BaseModel):
    """A group of settings. A method's section has the name of its class in lower case, as in `ncrl.weight`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)


AnySection = TypeVar("AnySection", bound=Section)


def section_name(schema: type[Section]) -> str:
    return schema.__name__.lower()


class MethodSection(Section):
    """The values of a method's section. A config holds them without their schema, so it reads without torch."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, bool | int | float | str | None] = Field(init=False)


class BackboneConfig(Section):
    name: Annotated[str, Field(min_length=1)]
    weights: Annotated[str | None, Nullable]
    image_size: Annotated[int, Field(ge=8, le=2048)]
    crop: Annotated[float, Field(ge=0.25, le=1)]
    frame: Annotated[Literal["auto", "centre", "whole"], AnyCase]
    pixels: Annotated[Literal["auto", "stored", "displayed"], AnyCase]
    augmentation: Annotated[Literal["crop", "shift", "zoom"], AnyCase]
    trained_blocks: Count

    @property
    def short_side(self) -> int:
        return short_side(self.image_size, self.crop)

    @field_validator("weights")
    @classmethod
    def _locate(cls, weights: str | None) -> str | None:
        return weights and _absolute(weights)


class HeadConfig(Section):
    hidden: PositiveCount
    bottleneck: PositiveCount
    width: Count


class OptimizerConfig(Section):
    momentum: Annotated[float, Field(ge=0, lt=1)]
    weight_decay: NotNegative


class StageConfig(Section):
    epochs: Count
    lr: Positive
    schedule: Annotated[Literal["cosine", "steps"], AnyCase]
    step_epochs: Count
    encoder_gradient: Share


class BaseConfig(StageConfig):
    temperature: Positive
    supervised_weight: Share
    seed: Annotated[Seed | None, Nullable]


class CacheConfig(Section):
    views: Annotated[int, Field(ge=0, le=1000)]
    budget_gb: NotNegative
    resident_gb: Annotated[NotNegative | None, Nullable]

    @field_validator("views")
    @classmethod
    def _pairs(cls, views: int) -> int:
        if views == 1:
            raise ValueError("a step compares two views, so use 2 or more, or 0 for fresh augmentations")
        return views


class DiscoveryConfig(Section):
    count: Annotated[Literal["estimate", "given"], AnyCase]
    min_images: Annotated[int, Field(ge=3)]


class EvaluationConfig(Section):
    restarts: PositiveCount
    seeds: Annotated[int, Field(ge=1, le=1000)]


class Config(Section):
    """All the settings of a run: the general ones below, and its method's sections."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, MethodSection] = Field(init=False)

    method: str
    seed: Seed
    precision: Annotated[Precision, AnyCase]
    batch_size: Annotated[int, Field(ge=2)]
    chunk_size: Count
    compile: bool
    checkpoint_seconds: NotNegative
    backbone: BackboneConfig
    head: HeadConfig
    optimizer: OptimizerConfig
    base: BaseConfig
    incremental: StageConfig
    cache: CacheConfig
    discovery: DiscoveryConfig
    evaluation: EvaluationConfig
    options: dict[str, str] = {}  # These belong to a method in a user's file, which gives them their types.

    @field_validator("method")
    @classmethod
    def _normalise(cls, method: str) -> str:
        return _absolute(method) if is_file_method(method) else method.lower()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.options and not is_file_method(self.method):
            raise ValueError(f"options.{next(iter(self.options))} is for a method of your own, not for {self.method}")
        if self.backbone.name == RESNET:
            for used, reason in (
                (self.cache.views, "has no frozen trunk to cache: use cache.views=0"),
                (self.chunk_size, "normalises over the whole batch, so it cannot run in chunks: use chunk_size=0"),
                (self.backbone.weights, "starts from random weights: leave out backbone.weights"),
            ):
                if used:
                    raise ValueError(f"{RESNET} {reason}")
        return self

    @property
    def method_sections(self) -> dict[str, MethodSection]:
        return self.model_extra or {}

    def section(self, schema: type[AnySection]) -> AnySection:
        """Return a method's section with the types of its `schema`."""
        name = section_name(schema)
        try:
            return schema.model_validate(dict(self.method_sections.get(name, {})))
        except ValueError as error:
            raise NcenetError(f"The run's {name} settings are damaged: {brief(error)}") from error

    def resolve_auto(self, frame: str, pixels: str, precision: str = "auto") -> Self:
        """Return the config with these values wherever it has `auto`."""
        given = {"frame": frame, "pixels": pixels}
        backbone = {name: value for name, value in given.items() if getattr(self.backbone, name) == "auto"}
        update = {"precision": precision} if self.precision == "auto" else {}
        return self.model_copy(update={"backbone": self.backbone.model_copy(update=backbone), **update})

    def resolve_auto_like(self, other: Self) -> Self:
        return self.resolve_auto(other.backbone.frame, other.backbone.pixels, other.precision)

    def seed_of(self, session: int) -> int:
        """Return the seed of a session's training."""
        return self.seed if session or self.base.seed is None else self.base.seed


class Protocol(Section):
    """How a benchmark splits a labelled source into sessions."""

    base_classes: Annotated[int, Field(ge=2)]
    sessions: Count
    new_classes: Count
    new_images: Annotated[Count | Literal["all"], AnyCase]
    seen_images: Count
    labelled: Annotated[float, Field(gt=0, le=1)] = 0.8
    max_labelled: Annotated[PositiveCount | None, Nullable] = None
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.25
    test: Annotated[float, Field(gt=0, lt=1)] = 0.2
    seen_per_class: bool = False
    redraw: bool = False
    class_order: Annotated[Seed | None, Nullable] = None

    @model_validator(mode="after")
    def _sessions_have_images(self) -> Self:
        if self.new_images != "all" and self.new_images < self.new_classes:
            raise ValueError(f"new_images={self.new_images} is fewer than new_classes={self.new_classes}")
        if self.new_images and not self.new_classes:
            raise ValueError(f"new_images={self.new_images} needs new_classes above 0")
        if self.sessions and not self.new_images and not self.seen_images:
            raise ValueError("new_images and seen_images are both 0, so a session would be empty")
        return self

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: Any) -> dict[str, Any]:
        """Leave out optional keys at their defaults, so that a manifest's checksum is the same in every release."""
        optional = ("seen_per_class", "redraw", "class_order")
        unused = [key for key in optional if getattr(self, key) == Protocol.model_fields[key].default]
        return {key: value for key, value in dump(self).items() if key not in unused}

    def classes_seen(self, session: int) -> int:
        """Return how many classes have arrived by `session`. Classes are numbered in order of arrival."""
        return self.base_classes + session * self.new_classes
