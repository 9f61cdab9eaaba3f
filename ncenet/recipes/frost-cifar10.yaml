# FRoST as published for CIFAR-10. It spells out all that FRoST fixes, and its other recipes extend it.
method: frost
batch_size: 128
backbone: {name: resnet18-scratch, image_size: 32, crop: 1, augmentation: shift}
optimizer: {momentum: 0.9, weight_decay: 1.0e-4}
base: {epochs: 200, lr: 0.1, schedule: steps, step_epochs: 30, encoder_gradient: 1}
incremental: {epochs: 300, lr: 0.1, schedule: steps, step_epochs: 170, encoder_gradient: 1}
frost:
  top: 5
  ramp_epochs: 50
  consistency: 5
  self_training: 0.01
  replay: 1
  replay_features: 20
  distillation: 10
cache: {views: 0}
