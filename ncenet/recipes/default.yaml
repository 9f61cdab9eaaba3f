# The recipe for a GPU, and the default of every general key. docs/configuration.md explains each one.
method: frozen
seed: 0
precision: auto
batch_size: 128
chunk_size: 0
compile: false
checkpoint_seconds: 60
backbone:
  name: vit_base_patch14_dinov2.lvd142m
  weights: null
  image_size: 224
  crop: 0.875
  frame: auto
  pixels: auto
  augmentation: crop
  trained_blocks: 1
head:
  hidden: 2048
  bottleneck: 256
  width: 0
optimizer:
  momentum: 0.9
  weight_decay: 5.0e-5
base:
  epochs: 20
  lr: 0.01
  schedule: cosine
  step_epochs: 0
  encoder_gradient: 1
  temperature: 0.1
  supervised_weight: 0.35
  seed: null
incremental:
  epochs: 0
  lr: 1.0e-4
  schedule: cosine
  step_epochs: 0
  encoder_gradient: 1
cache:
  views: 2
  budget_gb: 50
  resident_gb: null
discovery:
  count: estimate
  min_images: 8
evaluation:
  restarts: 10
  seeds: 1
