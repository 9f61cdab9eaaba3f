"""The projection head. It never forms its wide output, because losses need only inner products."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncenet.config import schema
from ncenet.runtime.torch_internals import unit_rows


@dataclass(frozen=True)
class Projected:
    """Unit features z = W c, held as their bottleneck-wide coordinates c. With no wide layer, z = c.

    Losses need only inner products, and z_i . z'_j = (c_i W^T W') . c'_j. Each method below returns that left factor,
    the queries, for one choice of z'. The keys are the `coordinates` of z'.
    """

    coordinates: Tensor
    basis: Tensor | None = None  # W
    half_gram: Tensor | None = None  # W^T W, with a gradient through its left factor only.

    def against_itself(self) -> Tensor:
        return self.coordinates if self.half_gram is None else self.coordinates @ _gram(self.half_gram)

    def against_itself_detached(self) -> Tensor:
        """Return the queries for z' = z.detach(), where W on the keys' side gets no gradient either."""
        return self.coordinates if self.half_gram is None else self.coordinates @ self.half_gram

    def against(self, other: "Projected") -> Tensor:
        if self.basis is None or other.basis is None:
            return self.coordinates
        return self.coordinates @ (other.basis.T @ self.basis).T

    def whole(self) -> Tensor:
        """Return z itself, for the few uses that inner products do not cover."""
        return self.coordinates if self.basis is None else self.coordinates @ self.basis.T

    def isometric(self) -> Tensor:
        """Return bottleneck-wide points with the same pairwise distances as z."""
        if self.half_gram is None:
            return self.coordinates
        values, vectors = torch.linalg.eigh(self.half_gram)
        return self.coordinates @ (vectors * values.clamp_min(0).sqrt())


def _gram(half: Tensor) -> Tensor:
    """Return W^T W with its whole gradient, without a second product over the wide dimension."""
    return half + (half - half.detach()).T


class ProjectionHead(nn.Module):
    """DINO's head: an MLP to a bottleneck, then a weight-normalised layer of gain 1 unless `width` is 0."""

    def __init__(self, features: int, config: schema.HeadConfig) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(features, config.hidden),
            nn.GELU(),
            nn.Linear(config.hidden, config.hidden),
            nn.GELU(),
            nn.Linear(config.hidden, config.bottleneck),
        )
        for layer in self.mlp:
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)
        self.directions = nn.Linear(config.bottleneck, config.width, bias=False).weight if config.width else None
        self._cached_last_layer: tuple[Tensor, Tensor] | None = None

    def forward(self, features: Tensor) -> Projected:
        """Run the MLP under the caller's autocast, and the rest in the weights' own precision."""
        bottleneck = self.mlp(features).to(next(self.parameters()).dtype)
        with torch.autocast(features.device.type, enabled=False):
            return self.widen(bottleneck)

    def widen(self, bottleneck: Tensor) -> Projected:
        unit = F.normalize(bottleneck, dim=-1)
        if self.directions is None:
            return Projected(unit)
        basis, half_gram = self._cached_last_layer or _last_layer(self.directions)
        squared_length = ((unit @ _gram(half_gram)) * unit).sum(-1, keepdim=True)
        return Projected(unit * squared_length.rsqrt(), basis, half_gram)

    def cache_last_layer(self) -> None:
        """Compute the last layer's basis and Gram matrix once. This is for a teacher, whose weights stay fixed."""
        self._cached_last_layer = None if self.directions is None else _last_layer(self.directions)


def _last_layer(directions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the `basis` and `half_gram` of `Projected`."""
    basis = unit_rows(directions)
    return basis, (basis.detach().T @ basis).T  # In this order, the gradient is laid out like the weight.
