# FRoST's CIFAR-100 split: 80 classes, then one session with every image of 20 new ones and no other.
base_classes: 80
labelled: 1
validation: 0
sessions: 1
new_classes: 20
new_images: all
seen_images: 0
