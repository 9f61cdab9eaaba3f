# The NCENet paper's CIFAR-10 split: 7 classes, then 3 sessions of 1.
base_classes: 7
labelled: 0.8
validation: 0.25
sessions: 3
new_classes: 1
new_images: 3000
seen_images: 2000
