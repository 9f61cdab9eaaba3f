# FRoST as published for CIFAR-100.
extends: frost-cifar10
batch_size: 256
incremental: {step_epochs: 0}
frost: {ramp_epochs: 300, consistency: 25, replay_features: 2}
