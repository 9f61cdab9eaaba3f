"""What the training loop knows about a method."""

import copy
from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from ncenet.config import Config
from ncenet.distributed import Rows
from ncenet.errors import NcenetError
from ncenet.models.backbone import Backbone


class Method(nn.Module):
    """Built afresh for each session and given the last one's `weights`, so a resumed run takes no path of its own."""

    def __init__(self, config: Config, backbone: Backbone) -> None:
        super().__init__()
        self.config = config
        self.tail = copy.deepcopy(backbone.tail)

    def begin(self, session: int) -> None:
        """Called once the last session's weights are loaded."""

    def encode(self, tokens: Tensor) -> Sequence[Tensor]:
        """From [views, tokens, width] to one or more [views, ...]. A large batch passes through here in chunks."""
        return [self.tail(tokens)]

    def forward(self, features: Sequence[Tensor], labels: Tensor | None, rows: Rows) -> dict[str, Tensor]:
        """Named losses, of which "total" is minimised.

        `features` are what `encode` gave, as [2 views, own images, ...]. Only session 0 has `labels`.
        """
        raise NotImplementedError

    def weights(self) -> dict[str, Tensor]:
        """What is trained, saved and carried to the next session."""
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def load_weights(self, saved: Mapping[str, Tensor]) -> None:
        if {name: value.shape for name, value in saved.items()} != {n: v.shape for n, v in self.weights().items()}:
            raise NcenetError("The saved weights do not belong to the model that the run's config describes.")
        self.load_state_dict(saved, strict=False)
