# Happy's CIFAR-100 split: 50 classes, then 5 sessions of 10, with 400 images of a new class and 25 of a seen one.
base_classes: 50
labelled: 0.8
validation: 0.25
sessions: 5
new_classes: 10
new_images: 4000
seen_images: 25
seen_per_class: true
redraw: true
