# FRoST's ResNet-18 on a CPU: 2 epochs for each session of cifar10-incd, where the published schedule has 200 and 300.
extends: frost-cifar10
base: {epochs: 2, lr: 0.03, schedule: cosine}
incremental: {epochs: 2, lr: 0.03, schedule: cosine}
frost: {ramp_epochs: 1, self_training: 0.5}
