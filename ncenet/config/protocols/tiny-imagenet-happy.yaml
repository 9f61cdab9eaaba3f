# Happy's Tiny-ImageNet split: 100 classes, then 5 sessions of 20, with 400 images of a new class and 25 of a seen one.
base_classes: 100
labelled: 0.8
validation: 0.25
sessions: 5
new_classes: 20
new_images: 8000
seen_images: 25
seen_per_class: true
redraw: true
