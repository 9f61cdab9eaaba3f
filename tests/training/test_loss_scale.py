import copy

import torch

from ncenet.training import loss_scale
from ncenet.training.loss_scale import LossScale


def test_it_follows_torchs_grad_scaler(monkeypatch):
    monkeypatch.setattr(loss_scale, "GROWTH_STEPS", 3)
    torch.manual_seed(0)
    ours = torch.nn.Linear(4, 4)
    theirs = copy.deepcopy(ours)
    fused = torch.optim.SGD(ours.parameters(), 0.01, momentum=0.9, weight_decay=0.1, fused=True)
    plain = torch.optim.SGD(theirs.parameters(), 0.01, momentum=0.9, weight_decay=0.1)
    scale, scaler = LossScale(fused, torch.device("cpu"), {}), torch.amp.GradScaler("cpu", 1024, growth_interval=3)
    scales = []
    for inputs in torch.randn(60, 8, 4):
        with torch.autocast("cpu", torch.float16):
            losses = [model(inputs).float().square().mean() for model in (ours, theirs)]
        scale.apply(losses[0]).backward()
        fused.step()
        scale.update()
        scaler.scale(losses[1]).backward()
        scaler.step(plain)
        scaler.update()
        ours.zero_grad()
        theirs.zero_grad()
        assert scale.state().items() <= scaler.state_dict().items()
        scales.append(scaler.get_scale())
    assert scales != sorted(scales)  # It grew until it overflowed.
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-5)
