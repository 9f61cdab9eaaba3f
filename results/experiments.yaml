# The experiments of docs/results.md, for rerun.py. Those with the same `runs` folder share their common runs.
happy:
  protocol: cifar100-happy
  recipe: small
  runs: happy
  grid: {method: [frozen, happy], seed: [0, 1, 2], base.seed: 0}
paper:
  protocol: cifar100-lite
  recipe: paper
  runs: dino
  grid: {cache.views: 2, head.width: 0, evaluation.seeds: 10}
best:
  protocol: cifar100-lite
  recipe: default
  runs: dino
  grid: {backbone.name: vit_base_patch16_224.dino, method: frozen, evaluation.seeds: 10}
table-3: &ablation
  protocol: cifar100-lite
  recipe: small
  runs: ablations
  grid:
    <<: &ncenet {method: ncenet, seed: [0, 1, 2], base.seed: 0, evaluation.seeds: 10}
    ncrl.weight: [0, 0.1, 1]
table-4: {<<: *ablation, grid: {<<: *ncenet, ncrl.threshold: [none, 0.6, 0.7, 0.8, 0.9]}}
table-5: {<<: *ablation, grid: {<<: *ncenet, ncrl.prototypes: [commonalities, random, kmeans]}}
table-6: {<<: *ablation, grid: {<<: *ncenet, bckd.loss: [both, student, teacher, mse, kl]}}
head: {<<: *ablation, grid: {<<: *ncenet, head.width: [0, 65536]}}
