# FRoST's CIFAR-100 split: 80 classes, then 2 sessions with every image of 10 new ones and no other.
base_classes: 80
labelled: 1
validation: 0
sessions: 2
new_classes: 10
new_images: all
seen_images: 0
