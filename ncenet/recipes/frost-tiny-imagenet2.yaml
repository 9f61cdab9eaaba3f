# FRoST as published for Tiny-ImageNet in two steps.
extends: frost-tiny-imagenet
incremental: {epochs: 200}
