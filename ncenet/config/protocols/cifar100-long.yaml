# Many small sessions: 50 classes, then 50 sessions of 1.
base_classes: 50
labelled: 0.8
validation: 0.25
sessions: 50
new_classes: 1
new_images: 300
seen_images: 100
