method: ncenet
seed: 0
precision: fp32
batch_size: 128
chunk_size: 0
checkpoint_seconds: 60.0
backbone:
  name: test_vit
  weights: vit.safetensors
  image_size: 32
  crop: 0.875
  trained_blocks: 1
head:
  hidden: 8
  bottleneck: 4
  width: 0
optimizer:
  momentum: 0.9
  weight_decay: 5.0e-05
base:
  epochs: 1
  lr: 0.01
  temperature: 0.1
  supervised_weight: 0.35
incremental:
  epochs: 0
  lr: 0.0001
ncrl:
  weight: 0.1
  neighbours: 5
  temperature: 0.07
bckd:
  temperature: 0.04
cache:
  views: 2
  budget_gb: 50.0
discovery:
  count: estimate
  min_images: 8
evaluation:
  restarts: 10
