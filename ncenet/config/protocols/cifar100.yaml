# The NCENet paper's CIFAR-100 split: 80 classes, then 4 sessions of 5.
base_classes: 80
labelled: 0.8
validation: 0.25
sessions: 4
new_classes: 5
new_images: 1500
seen_images: 2000
