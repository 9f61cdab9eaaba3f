"""Every setting, with its type and range. A recipe's default values are in recipes/default.yaml."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

NULLS = {"", "~", "null", "none"}
Count = Annotated[int, Field(ge=0)]
PositiveCount = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
AnyCase = BeforeValidator(lambda value: str(value).lower())
Nullable = BeforeValidator(lambda value: None if str(value).lower() in NULLS else value)
Precision = Literal["auto", "fp32", "bf16", "fp16"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Backbone(Section):
    name: Annotated[str, Field(min_length=1)]
    weights: Annotated[str | None, Nullable]
    image_size: Annotated[int, Field(ge=8, le=2048)]
    crop: Annotated[float, Field(ge=0.25, le=1)]
    trained_blocks: Count

    @field_validator("weights")
    @classmethod
    def _absolute(cls, weights: str | None) -> str | None:
        return weights and str(Path(weights).expanduser().absolute())


class Head(Section):
    hidden: PositiveCount
    bottleneck: PositiveCount
    width: Count


class Optimizer(Section):
    momentum: Annotated[float, Field(ge=0, lt=1)]
    weight_decay: NotNegative


class Stage(Section):
    epochs: Count
    lr: Positive


class Base(Stage):
    temperature: Positive
    supervised_weight: Share


class Ncrl(Section):
    weight: Share
    neighbours: PositiveCount
    temperature: Positive


class Bckd(Section):
    temperature: Positive


class Cache(Section):
    views: Annotated[int, Field(ge=0, le=1000)]
    budget_gb: NotNegative

    @field_validator("views")
    @classmethod
    def _pairs(cls, views: int) -> int:
        if views == 1:
            raise ValueError("a step compares two views, so use 2 or more, or 0 for fresh augmentations")
        return views


class Discovery(Section):
    """Format 1 run folders lack this section."""

    count: Annotated[Literal["estimate", "given"], AnyCase] = "estimate"
    min_images: Annotated[int, Field(ge=3)] = 8


class Evaluation(Section):
    restarts: PositiveCount


class Config(Section):
    """A resolved recipe."""

    method: Annotated[Literal["ncenet"], AnyCase]
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    precision: Annotated[Precision, AnyCase]
    batch_size: Annotated[int, Field(ge=2)]
    chunk_size: Count = 0  # Some format 1 run folders lack it.
    checkpoint_seconds: NotNegative
    backbone: Backbone
    head: Head
    optimizer: Optimizer
    base: Base
    incremental: Stage
    ncrl: Ncrl
    bckd: Bckd
    cache: Cache
    discovery: Discovery = Discovery()
    evaluation: Evaluation

    @model_validator(mode="after")
    def _neighbours_fit(self) -> Self:
        if self.ncrl.neighbours > self.batch_size:
            raise ValueError(f"ncrl.neighbours={self.ncrl.neighbours} is more than batch_size={self.batch_size}")
        return self


class Protocol(Section):
    """How a labelled source is dealt out to sessions."""

    base_classes: Annotated[int, Field(ge=2)]
    sessions: Count
    new_classes: Count
    new_images: Count
    seen_images: Count
    labelled: Annotated[float, Field(gt=0, le=1)] = 0.8
    max_labelled: Annotated[PositiveCount | None, Nullable] = None
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.25
    test: Annotated[float, Field(gt=0, lt=1)] = 0.2

    @model_validator(mode="after")
    def _sessions_have_images(self) -> Self:
        if self.new_images < self.new_classes:
            raise ValueError(f"new_images={self.new_images} is fewer than new_classes={self.new_classes}")
        if self.new_images and not self.new_classes:
            raise ValueError(f"new_images={self.new_images} needs new_classes above 0")
        if self.sessions and not self.new_images + self.seen_images:
            raise ValueError("new_images and seen_images are both 0, so a session would be empty")
        return self

    def classes_seen(self, session: int) -> int:
        return self.base_classes + session * self.new_classes
