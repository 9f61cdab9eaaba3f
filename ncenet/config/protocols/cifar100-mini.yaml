# A quarter of CIFAR-100's classes, small enough for fresh augmentations on a CPU.
base_classes: 20
labelled: 0.8
max_labelled: 96
validation: 0.16
sessions: 1
new_classes: 5
new_images: 500
seen_images: 400
