# FRoST as published for Tiny-ImageNet in one step.
extends: frost-cifar10
backbone: {image_size: 64, augmentation: zoom}
frost: {ramp_epochs: 150, consistency: 50, replay_features: 3}
