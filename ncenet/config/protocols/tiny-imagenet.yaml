# The NCENet paper's Tiny-ImageNet split: 150 classes, then 5 sessions of 10.
base_classes: 150
labelled: 0.8
validation: 0.25
sessions: 5
new_classes: 10
new_images: 3000
seen_images: 3000
