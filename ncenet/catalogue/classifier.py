"""What names images from their `Context.describe` features: the catalogue, or a method's own head in its place."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ncenet.discovery.answers import Answers, rank
from ncenet.discovery.catalogue import Catalogue
from ncenet.errors import NcenetError
from ncenet.methods import Method
from ncenet.runs.catalogue_store import CatalogueStore


@dataclass(frozen=True)
class Head:
    """It has an output for every class and none for anything else, so no image is unknown to it."""

    method: Method

    def __len__(self) -> int:
        return sum(self.method.classes)

    @torch.no_grad()
    def answer(self, described: np.ndarray, groups: np.ndarray | None = None) -> Answers:
        logits = self.method.classify(self._features(described)).cpu().numpy()
        if logits.shape != (len(described), len(self)):
            raise NcenetError(f"The method's `classify` must give a logit for each of its {len(self)} classes.")
        return rank(logits, 1, np.zeros(len(logits), dtype=bool), groups)

    @torch.no_grad()
    def clusters(self, described: np.ndarray) -> list[np.ndarray]:
        """Each image's cluster under each session's own head."""
        return [logits.argmax(-1).cpu().numpy() for logits in self.method.cluster(self._features(described))]

    def _features(self, described: np.ndarray) -> Tensor:
        return torch.from_numpy(described[:, : self.method.width]).to(next(self.method.parameters()).device)


Namer = Catalogue | Head


def saved_namer(shelf: CatalogueStore, method: Method) -> Namer:
    """Of `method`'s session."""
    return Head(method) if method.has_head() else shelf.catalogue(method.session)
