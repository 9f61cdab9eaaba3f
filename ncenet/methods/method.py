"""What the training loop knows about a method."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from torch import Tensor, nn

from ncenet.config import Config
from ncenet.config.schema import StageConfig
from ncenet.errors import NcenetError
from ncenet.models.backbone import Backbone
from ncenet.runtime.collectives import Rows

Losses = dict[str, Tensor]  # By name. The one called "total" is minimised.


@dataclass(frozen=True)
class Step:
    """What a loss may know beside the features."""

    labels: Tensor | None  # [own images], in session 0 only.
    rows: Rows
    epoch: int = 0
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))  # The same on every rank.
    autocast: Callable[[], AbstractContextManager[Any]] = nullcontext  # Losses run in float32 outside it.


@dataclass(frozen=True)
class Survey:
    """All of a session's images, on every rank. Ranks must ask for `features` together."""

    encode: Callable[[], Tensor]
    labels: Tensor | None

    @cached_property
    def features(self) -> Tensor:
        """[images, width]: the encoder's, of the centre crops."""
        return self.encode()


class Method(nn.Module):
    """Built afresh for each session and given the last one's state, so a resumed run takes no path of its own."""

    distils = False  # Whether `encode` also gives the last session's features.
    views = 2  # Of each image in a step: 1 or 2.
    base_kind: ClassVar[str]  # Built-in methods of one kind train the same base session.
    options: Mapping[str, Any] = {}  # Defaults for the `options.NAME` settings.
    previous: Self  # The last session's model, frozen. It is there from `begin` to `finish` of a later session.

    def __init__(self, config: Config, backbone: Backbone, classes: Sequence[int]) -> None:
        """`classes` is how many each session up to this one adds, or 0 where that is not given."""
        super().__init__()
        self.config, self.classes, self.session, self.width = config, tuple(classes), len(classes) - 1, backbone.width
        self.stage: StageConfig = config.incremental if self.session else config.base
        self.tail = copy.deepcopy(backbone.tail)
        unsaved = set(self.state_dict()) - set(self.weights())
        self._pretrained = set() if backbone.from_scratch else unsaved
        if self.session:
            self.tail.leave_base()

    def begin(self, survey: Survey) -> None:
        """Called before a session trains, with the last one's state in place."""

    def begin_epoch(self, survey: Survey) -> None:
        """It may change buffers, but not weights."""

    def finish(self, survey: Survey) -> None:
        """Called on the model that the session keeps, before it is saved."""

    def encode(self, tokens: Tensor) -> Sequence[Tensor]:
        """From [views, tokens, width] to one or more [views, ...]. A large batch passes through here in chunks."""
        now, share = self.tail(tokens), self.stage.encoder_gradient
        if share < 1:
            now = now.detach().lerp(now, share)  # The same values, with that share of the gradient.
        return [now, self.previous.tail(tokens)] if self.distils and self.session else [now]

    def base_losses(self, features: Sequence[Tensor], labels: Tensor, step: Step) -> Losses:
        """`features` are what `encode` gave, as [views, own images, ...]."""
        raise NcenetError(f"{type(self).__name__} needs a base_losses method.")

    def session_losses(self, features: Sequence[Tensor], step: Step) -> Losses:
        raise NcenetError(f"{type(self).__name__} needs a session_losses method.")

    def classify(self, features: Tensor) -> Tensor:
        """[..., all classes] logits from a head of the method's own. Without one, the catalogue names images."""
        raise NotImplementedError

    def cluster(self, features: Tensor) -> Sequence[Tensor]:
        """The logits of each incremental session's own head, if it has one. FRoST's metrics need them."""
        return []

    @classmethod
    def has_head(cls) -> bool:
        return cls.classify is not Method.classify

    def weights(self) -> dict[str, Tensor]:
        """What is trained."""
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def state(self) -> dict[str, Tensor]:
        """What is saved: all parameters and buffers, apart from those that stay as pretrained."""
        constant = self._pretrained - self.weights().keys()
        return {name: value for name, value in self.state_dict().items() if name not in constant}

    def load_state(self, saved: Mapping[str, Tensor]) -> None:
        if {name: value.shape for name, value in saved.items()} != {n: v.shape for n, v in self.state().items()}:
            raise NcenetError("The saved weights do not belong to the model that the run's config describes.")
        self.load_state_dict(saved, strict=False)

    def inherit(self, previous: Self) -> None:
        """Take over the last session's state. A tensor that has grown, such as a head's, gets it in its first rows."""
        state = self.state()
        for name, old in previous.state().items():
            if name in state:
                part = state[name][tuple(map(slice, old.shape))]
                if part.shape != old.shape:
                    raise NcenetError(
                        f"{name} has shrunk since the last session. Give each session a layer of its own."
                    )
                part.copy_(old)
        vars(self)["previous"] = previous.requires_grad_(False).eval()  # Not as a submodule, which would be saved.
