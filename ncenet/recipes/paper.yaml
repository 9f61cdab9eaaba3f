# NCENet to the letter. It spells out all that the paper fixes, so that tuning the default recipe cannot move it.
method: ncenet
batch_size: 128
backbone: {name: vit_base_patch16_224.dino, image_size: 224, crop: 0.875, frame: centre, pixels: stored, trained_blocks: 1}
head: {hidden: 2048, bottleneck: 256, width: 65536}
optimizer: {momentum: 0.9, weight_decay: 5.0e-5}
base: {epochs: 50, lr: 0.01, temperature: 0.1, supervised_weight: 0.35}
incremental: {epochs: 20, lr: 1.0e-4}
ncrl: {weight: 0.1, neighbours: 5, temperature: 0.07}
bckd: {temperature: 0.04}
cache: {views: 0}
