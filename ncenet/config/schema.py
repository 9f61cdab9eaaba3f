"""Every setting, with its type and range.

A value here is what a run folder that lacks the key was trained with. The other defaults are in recipes/default.yaml.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_serializer, model_validator

from ncenet.errors import NcenetError

METHODS = ("ncenet", "frozen", "gcd", "frost", "autonovel", "happy")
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
    """What images are resized to before they are cropped to `size`."""
    return round(size / crop)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().absolute())


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class BackboneConfig(Section):
    name: Annotated[str, Field(min_length=1)]
    weights: Annotated[str | None, Nullable]
    image_size: Annotated[int, Field(ge=8, le=2048)]
    crop: Annotated[float, Field(ge=0.25, le=1)]
    frame: Annotated[Literal["auto", "centre", "whole"], AnyCase] = "centre"
    pixels: Annotated[Literal["auto", "stored", "displayed"], AnyCase] = "stored"
    augmentation: Annotated[Literal["crop", "shift", "zoom"], AnyCase] = "crop"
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
    schedule: Annotated[Literal["cosine", "steps"], AnyCase] = "cosine"
    step_epochs: Count = 0
    encoder_gradient: Share = 1


class BaseConfig(StageConfig):
    temperature: Positive
    supervised_weight: Share
    seed: Annotated[Seed | None, Nullable] = None


class Ncrl(Section):
    weight: Share
    neighbours: PositiveCount
    temperature: Positive
    threshold: Annotated[Annotated[float, Field(ge=-1, le=1)] | None, Nullable] = None
    prototypes: Annotated[Literal["commonalities", "random", "kmeans"], AnyCase] = "commonalities"
    prototype_count: Annotated[int, Field(ge=2, le=100_000)] = 100


class Bckd(Section):
    temperature: Positive
    loss: Annotated[Literal["both", "student", "teacher", "mse", "kl"], AnyCase] = "both"


class Frost(Section):
    top: PositiveCount = 1
    ramp_epochs: PositiveCount = 5
    consistency: NotNegative = 25
    self_training: NotNegative = 0.02
    replay: NotNegative = 1
    replay_features: Annotated[int, Field(ge=1, le=1000)] = 2
    distillation: NotNegative = 10


class CacheConfig(Section):
    views: Annotated[int, Field(ge=0, le=1000)]
    budget_gb: NotNegative
    resident_gb: Annotated[NotNegative | None, Nullable] = None

    @field_validator("views")
    @classmethod
    def _pairs(cls, views: int) -> int:
        if views == 1:
            raise ValueError("a step compares two views, so use 2 or more, or 0 for fresh augmentations")
        return views


class DiscoveryConfig(Section):
    count: Annotated[Literal["estimate", "given"], AnyCase] = "estimate"
    min_images: Annotated[int, Field(ge=3)] = 8


class EvaluationConfig(Section):
    restarts: PositiveCount
    seeds: Annotated[int, Field(ge=1, le=1000)] = 1


class Config(Section):
    """A resolved recipe."""

    method: str
    seed: Seed
    precision: Annotated[Precision, AnyCase]
    batch_size: Annotated[int, Field(ge=2)]
    chunk_size: Count = 0
    compile: bool = False
    checkpoint_seconds: NotNegative
    backbone: BackboneConfig
    head: HeadConfig
    optimizer: OptimizerConfig
    base: BaseConfig
    incremental: StageConfig
    ncrl: Ncrl
    bckd: Bckd
    frost: Frost = Frost()
    cache: CacheConfig
    discovery: DiscoveryConfig = DiscoveryConfig()
    evaluation: EvaluationConfig
    options: dict[str, str] = {}  # Those of a method in a file of its own, which gives them their types.

    @field_validator("method")
    @classmethod
    def _known(cls, method: str) -> str:
        if is_file_method(method):
            return _absolute(method)
        if method.lower() not in METHODS:
            raise ValueError(f"use {', '.join(METHODS)}, or a .py file")
        return method.lower()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.method == "ncenet" and self.incremental.epochs and self.ncrl.neighbours > self.batch_size:
            raise ValueError(f"ncrl.neighbours={self.ncrl.neighbours} is more than batch_size={self.batch_size}")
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

    def settled(self, frame: str, pixels: str, precision: str = "auto") -> Self:
        """With these values in the place of `auto`."""
        given = {"frame": frame, "pixels": pixels}
        backbone = {name: value for name, value in given.items() if getattr(self.backbone, name) == "auto"}
        update = {"precision": precision} if self.precision == "auto" else {}
        return self.model_copy(update={"backbone": self.backbone.model_copy(update=backbone), **update})

    def settled_like(self, other: Self) -> Self:
        return self.settled(other.backbone.frame, other.backbone.pixels, other.precision)

    def seed_of(self, session: int) -> int:
        """What seeds a session's training."""
        return self.seed if session or self.base.seed is None else self.base.seed

    def check_naming(self, own_head: bool) -> None:
        """Refuse what cannot work for a method that names images with a head of its own, or through the catalogue."""
        if own_head and self.discovery.count != "given":
            raise NcenetError(
                f"method={self.method} has no way to estimate a count: its head needs an output for each new class "
                "before it trains. Use discovery.count=given."
            )
        if not own_head and self.backbone.name == RESNET:
            raise NcenetError(
                f"method={self.method} names images through the catalogue, which needs a pretrained ViT. "
                f"{RESNET} is for a method with a head of its own, such as frost."
            )


class Protocol(Section):
    """How a labelled source is dealt out to sessions."""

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
        """A manifest's checksum covers its protocol, and must be the same in every release that can write it."""
        optional = ("seen_per_class", "redraw", "class_order")
        unused = [key for key in optional if getattr(self, key) == Protocol.model_fields[key].default]
        return {key: value for key, value in dump(self).items() if key not in unused}

    def classes_seen(self, session: int) -> int:
        """Classes are numbered in order of arrival, so those seen are the numbers below this."""
        return self.base_classes + session * self.new_classes
