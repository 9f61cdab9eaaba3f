# The experiments of docs/results.md, for rerun.py. Those with the same `runs` folder share their common runs.
# `grid` is a sweep. With `each`, there is one sweep for every entry, which is laid over the grid.
happy:
  protocol: cifar100-happy
  recipe: small
  runs: happy
  grid: {method: [frozen, happy], seed: [0, 1, 2], base.seed: 0}
paper:
  protocol: cifar100
  recipe: paper
  runs: published
  grid: {evaluation.seeds: 10}
choices:
  protocol: cifar100
  recipe: paper
  runs: dino
  grid: {cache.views: 2, head.width: 0, evaluation.seeds: 5}
  each:
    - head.width: [65536, 0]
    - head.bottleneck: 65536
    - optimizer.weight_decay: 5.0e-4
    - base.lr: 0.1
    - incremental.epochs: 0
    - incremental.lr: 0.01
best:
  protocol: cifar100
  recipe: default
  runs: dino
  grid: {backbone.name: vit_base_patch16_224.dino, method: frozen, seed: [0, 1, 2], evaluation.seeds: 5}
table-3: &ablation
  protocol: cifar100-lite
  recipe: small
  runs: ablations
  grid: {method: ncenet, seed: [0, 1, 2], base.seed: 0, evaluation.seeds: 3}
  each: [ncrl.weight: [0.1, 0, 1], incremental.epochs: 0]
table-4: {<<: *ablation, each: [ncrl.threshold: [none, 0.6, 0.7, 0.8, 0.9]]}
table-5: {<<: *ablation, each: [ncrl.prototypes: [commonalities, random, kmeans]]}
table-6: {<<: *ablation, each: [bckd.loss: [both, student, teacher, mse, kl]]}
