method: happy
seed: 0
precision: fp32
batch_size: 8
chunk_size: 0
checkpoint_seconds: 60.0
backbone:
  name: test_vit
  weights: vit.safetensors
  image_size: 32
  crop: 0.875
  augmentation: crop
  trained_blocks: 0
head:
  hidden: 8
  bottleneck: 4
  width: 0
optimizer:
  momentum: 0.9
  weight_decay: 5.0e-05
base:
  epochs: 20
  lr: 0.1
  schedule: cosine
  step_epochs: 0
  encoder_gradient: 1
  temperature: 0.07
  supervised_weight: 0.35
  seed: null
incremental:
  epochs: 30
  lr: 0.01
  schedule: cosine
  step_epochs: 0
  encoder_gradient: 1
ncrl:
  weight: 0.1
  neighbours: 5
  temperature: 0.07
  threshold: null
  prototypes: commonalities
  prototype_count: 100
bckd:
  temperature: 0.04
  loss: both
frost:
  top: 1
  ramp_epochs: 5
  consistency: 25
  self_training: 0.02
  replay: 1
  replay_features: 2
  distillation: 10
cache:
  views: 2
  budget_gb: 50.0
discovery:
  count: given
  min_images: 8
evaluation:
  restarts: 10
options: {}
