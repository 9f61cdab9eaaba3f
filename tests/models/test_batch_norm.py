"""Three real processes against torch's own layers on the whole batch, in float64. This file is also their script."""

import copy

import torch
import torch.distributed as dist

from ncenet.models.batch_norm import span_ranks
from ncenet.models.resnet import ResNet
from ncenet.runtime import collectives


def test_a_resnet_on_uneven_ranks_is_that_of_one_process():
    from tests.runtime.jobs import free_port
    from tests.support import command

    launcher = "--nproc-per-node", 3, "--master-port", free_port()
    process = command("torchrun", *launcher, __file__, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert (process.returncode, process.stdout.count("equal")) == (0, 3), process.stderr


def compare():
    torch.manual_seed(0)
    whole = torch.nn.Sequential(ResNet(), torch.nn.BatchNorm1d(512, momentum=None, affine=False)).double()
    images, target = torch.randn(7, 3, 12, 12).double() + 3, torch.randn(7, 512).double()
    shared, rows = copy.deepcopy(whole), collectives.Rows((5, 0, 2))
    span_ranks(shared)
    (whole(images) * target).sum(1).mean().backward()
    rows.mean((shared(images[rows.own]) * target[rows.own]).sum(1)).backward()
    for actual, expected in zip(shared.parameters(), whole.parameters(), strict=True):
        torch.testing.assert_close(collectives.average(actual.grad), expected.grad, rtol=1e-9, atol=1e-9)
    torch.testing.assert_close(shared.state_dict(), whole.state_dict(), rtol=0, atol=1e-12)
    torch.testing.assert_close(shared.eval()(images), whole.eval()(images), rtol=0, atol=1e-10)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    compare()
    collectives.destroy_group()
    print("equal")
