# For scikit-learn's digits, in under a minute.
batch_size: 64
backbone:
  name: vit_small_patch16_224.dino
  image_size: 64
base:
  epochs: 15
  lr: 0.01  # For every method: Happy's own is too high for so few steps.
incremental:
  epochs: 10
