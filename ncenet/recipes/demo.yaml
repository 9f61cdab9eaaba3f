# For scikit-learn's digits, in under a minute.
method: ncenet
batch_size: 64
backbone:
  name: vit_small_patch16_224.dino
  image_size: 64
base:
  epochs: 15
  lr: 0.01  # This overrides Happy's own rate, which is too high for so few steps.
incremental:
  epochs: 10
