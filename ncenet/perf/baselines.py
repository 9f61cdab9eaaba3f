"""The two baselines for a training step: the literal NCENet in a plain PyTorch loop, and in a tuned one."""

import copy
import io
import itertools
import os
from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from ncenet.config import Config
from ncenet.data.shards import ImageSet
from ncenet.models.loading import create_vit
from ncenet.perf.literal import LiteralModel, incremental_loss
from ncenet.runtime import collectives, launcher
from ncenet.runtime.precision import DTYPES, Runtime


class TwoViews(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, images: ImageSet, config: Config, vit: Any) -> None:
        self._images = images
        self._transform = transforms.Compose(
            [
                transforms.Resize(config.backbone.short_side, transforms.InterpolationMode.BICUBIC),
                transforms.RandomCrop(config.backbone.image_size),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize(vit.pretrained_cfg["mean"], vit.pretrained_cfg["std"]),
            ]
        )

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image = Image.open(io.BytesIO(self._images.read(index)))
        return self._transform(image), self._transform(image)


class Baseline:
    """Literal is float32 with plain attention. Tuned has mixed precision, fused attention and SGD, and compiled blocks.

    Several ranks run under DDP with a loss each, which is less work than one loss over the whole batch.
    """

    def __init__(self, config: Config, runtime: Runtime, tuned: bool) -> None:
        self._config, self._device = config, runtime.device
        self._dtype = DTYPES[runtime.precision if tuned else "fp32"]
        self._vit = create_vit(config.backbone, pretrained=False)
        for module in self._vit.modules():
            if hasattr(module, "fused_attn"):
                module.fused_attn = tuned
        student = LiteralModel(self._vit, config).to(self._device)
        self._teacher = copy.deepcopy(student).requires_grad_(False)
        for block in (*student.vit.blocks, *self._teacher.vit.blocks) if tuned else ():
            block.compile()
        trained = [parameter for parameter in student.parameters() if parameter.requires_grad]
        self._sgd = torch.optim.SGD(trained, config.incremental.lr, **config.optimizer.model_dump(), fused=tuned)
        self._scaler = torch.GradScaler(self._device.type, enabled=self._dtype == torch.float16)
        self._student = nn.parallel.DistributedDataParallel(student) if collectives.world_size() > 1 else student

    def stepper(self, images: ImageSet) -> Callable[[], None]:
        """Return a function that trains on this rank's share of `images`. Only a GPU gains from loader workers."""
        share, gpu = list(range(len(images)))[collectives.Rows.even(len(images)).own], self._device.type == "cuda"
        workers = gpu * min(8, (os.cpu_count() or 1) // launcher.local_processes())
        views, endless = TwoViews(images, self._config, self._vit), itertools.repeat(share)
        batches = iter(DataLoader(views, batch_sampler=endless, num_workers=workers, pin_memory=gpu))
        return lambda: self._step(next(batches))

    def _step(self, views: list[Tensor]) -> None:
        images = torch.cat([view.to(self._device, non_blocking=True) for view in views])
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            loss = incremental_loss(self._student, self._teacher, images, self._config)
        self._sgd.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self._sgd)
        self._scaler.update()
