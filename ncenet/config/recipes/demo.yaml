# For scikit-learn's digits, in under a minute.
batch_size: 64
backbone:
  name: vit_small_patch16_224.dino
  image_size: 64
base:
  epochs: 15
incremental:
  epochs: 10
