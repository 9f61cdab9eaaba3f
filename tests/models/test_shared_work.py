"""What is computed once for several uses is what each would have computed."""

import pytest
import torch
from torch.nn import functional as F

from ncenet.config.schema import HeadConfig
from ncenet.models import tail
from ncenet.models.head import ProjectionHead


@pytest.mark.parametrize("piece", [2, 100])
def test_standardised_tokens(monkeypatch, piece):
    monkeypatch.setattr(tail, "pass_size", lambda *_: piece)
    generator = torch.Generator().manual_seed(0)
    tokens = torch.empty(5, 4, 6, dtype=torch.float16)
    for _ in range(2):
        wide = tokens.normal_(2, 3, generator=generator).double()
        expected = (wide - wide.mean(-1, keepdim=True)) / wide.std(-1, correction=0, keepdim=True)
        torch.testing.assert_close(tail.mean_patch(tokens, 1), expected[:, 1:].mean(1).float())
    assert tail._standardise(tokens, 1e-6) is tail._standardise(tokens, 1e-6)
    del tokens
    assert not tail._STANDARDISED


def test_tokens_from_inference_mode():
    with torch.inference_mode():
        tokens = torch.randn(5, 4, 6, generator=torch.Generator().manual_seed(0))
        means = tail.mean_patch(tokens, 1)
    torch.testing.assert_close(means, tail.mean_patch(tokens.clone(), 1))


def test_a_head_with_a_cached_last_layer_gives_the_same_features():
    torch.manual_seed(0)
    head, bottleneck = (
        ProjectionHead(4, HeadConfig(hidden=4, bottleneck=3, width=9)).requires_grad_(False),
        torch.randn(5, 3),
    )
    head.cache_last_layer()
    expected = F.normalize(bottleneck @ F.normalize(head.directions).T)
    torch.testing.assert_close(head.widen(bottleneck).whole(), expected)
