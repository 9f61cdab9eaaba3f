# FRoST's CIFAR-10 split: 5 classes, then one session with every image of 5 new ones and no other.
base_classes: 5
labelled: 1
validation: 0
sessions: 1
new_classes: 5
new_images: all
seen_images: 0
