"""The interface between a method and the training loop."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor, nn

from ncenet.config import Config
from ncenet.config.schema import RESNET, Section, StageConfig
from ncenet.errors import NcenetError
from ncenet.models.backbone import Backbone
from ncenet.runtime.collectives import Rows

Losses = dict[str, Tensor]  # Scalar losses by name. The one called "total" is minimised.


@dataclass(frozen=True)
class Step:
    """What a loss function gets in a training step, beside the features."""

    labels: Tensor | None  # [own images], in session 0 only.
    rows: Rows  # How the global batch is divided between ranks.
    epoch: int = 0
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))  # The same on every rank.
    autocast: Callable[[], AbstractContextManager[Any]] = nullcontext  # Losses run in float32 outside it.


@dataclass(frozen=True)
class Survey:
    """The features and labels of all a session's images. Every rank must read `features` at the same point."""

    encode: Callable[[], Tensor]
    labels: Tensor | None

    @cached_property
    def features(self) -> Tensor:
        """The encoder's features of the centre crops, as [images, width]. They are computed on first use."""
        return self.encode()


class Method(nn.Module):
    """A method's model for one session: the trained end of the backbone, any heads, and the losses.

    Each session builds a new one and copies the last session's state into it, so a resumed run takes the same path
    as an uninterrupted one. docs/own-method.md has examples.
    """

    distils = False  # Whether `encode` also gives the last session's features.
    views = 2  # How many views of each image a step has: 1 or 2.
    base_kind: ClassVar[str]  # Shipped methods that declare the same value can share a base session.
    options: Mapping[str, Any] = {}  # Defaults for the `options.NAME` settings.
    config_sections: ClassVar[Sequence[type[Section]]] = ()  # The schemas of the method's own settings.
    recipe_changes: ClassVar[Mapping[str, Any]] = {"incremental.epochs": 20}  # General keys that it sets.
    unused_keys: ClassVar[Sequence[str]] = ()  # Keys or sections that it never reads, so that a sweep can refuse them.
    previous: Self  # The last session's model, frozen. It is there from `begin` to `finish` of a later session.

    def __init__(self, config: Config, backbone: Backbone, classes: Sequence[int]) -> None:
        """`classes` has the number of classes that each session so far adds, or 0 where that is not given."""
        super().__init__()
        self.config, self.classes, self.session, self.width = config, tuple(classes), len(classes) - 1, backbone.width
        self.stage: StageConfig = config.incremental if self.session else config.base
        self.tail = copy.deepcopy(backbone.tail)
        unsaved = set(self.state_dict()) - set(self.weights())
        self._pretrained = set() if backbone.from_scratch else unsaved
        if self.session:
            self.tail.leave_base()

    def begin(self, survey: Survey) -> None:
        """Prepare for a session's training. The last session's state is already in place."""

    def begin_epoch(self, survey: Survey) -> None:
        """Prepare for an epoch. This may change buffers, but not weights."""

    def finish(self, survey: Survey) -> None:
        """Complete the model that the session keeps, just before it is saved."""

    def encode(self, tokens: Tensor) -> Sequence[Tensor]:
        """Map [views, tokens, width] to one or more [views, ...] features. A large batch comes in chunks."""
        now, share = self.tail(tokens), self.stage.encoder_gradient
        if share < 1:
            now = now.detach().lerp(now, share)  # The same values, with that share of the gradient.
        return [now, self.previous.tail(tokens)] if self.distils and self.session else [now]

    def base_losses(self, features: Sequence[Tensor], labels: Tensor, step: Step) -> Losses:
        """Return session 0's losses. `features` are the outputs of `encode`, each as [views, own images, ...]."""
        raise NcenetError(f"{type(self).__name__} needs a base_losses method.")

    def session_losses(self, features: Sequence[Tensor], step: Step) -> Losses:
        """Return the losses of an unlabelled session."""
        raise NcenetError(f"{type(self).__name__} needs a session_losses method.")

    def classify(self, features: Tensor) -> Tensor:
        """Return [..., all classes] logits. A method that does not override this classifies with the catalogue."""
        raise NotImplementedError

    def cluster(self, features: Tensor) -> Sequence[Tensor]:
        """Return the logits of each incremental session's own head, if there are any, for FRoST's metrics."""
        return []

    @classmethod
    def has_head(cls) -> bool:
        return cls.classify is not Method.classify

    @classmethod
    def check_config(cls, config: Config) -> None:
        """Refuse settings that this method cannot work with."""
        if cls.has_head() and config.discovery.count != "given":
            raise NcenetError(
                f"method={config.method} has no way to estimate a count: its head needs an output for each new class "
                "before it trains. Use discovery.count=given."
            )
        if not cls.has_head() and config.backbone.name == RESNET:
            raise NcenetError(
                f"method={config.method} classifies with the catalogue, which needs a pretrained ViT. "
                f"{RESNET} is for a method with a head of its own, such as frost."
            )

    @classmethod
    def why_unused(cls, config: Config, key: str) -> str | None:
        """If another setting leaves `key` unread, return the end of the sentence "KEY has no effect ..."."""
        return None

    def weights(self) -> dict[str, Tensor]:
        """Return the trained parameters."""
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def state(self) -> dict[str, Tensor]:
        """Return the tensors to save: all parameters and buffers, apart from those that stay as pretrained."""
        constant = self._pretrained - self.weights().keys()
        return {name: value for name, value in self.state_dict().items() if name not in constant}

    def load_state(self, saved: Mapping[str, Tensor]) -> None:
        if {name: value.shape for name, value in saved.items()} != {n: v.shape for n, v in self.state().items()}:
            raise NcenetError("The saved weights do not belong to the model that the run's config describes.")
        self.load_state_dict(saved, strict=False)

    def inherit(self, previous: Self) -> None:
        """Copy the last session's state. In a tensor that has grown, such as a head's, it fills the first rows."""
        state = self.state()
        for name, old in previous.state().items():
            if name in state:
                part = state[name][tuple(map(slice, old.shape))]
                if part.shape != old.shape:
                    raise NcenetError(
                        f"{name} has shrunk since the last session. Give each session a layer of its own."
                    )
                part.copy_(old)
        vars(self)["previous"] = previous.requires_grad_(False).eval()  # A submodule would be saved too.
