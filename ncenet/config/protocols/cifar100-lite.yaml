# The sessions and test set of cifar100, with 150 training and 25 validation images a base class.
base_classes: 80
labelled: 0.8
max_labelled: 175
validation: 0.143
sessions: 4
new_classes: 5
new_images: 1500
seen_images: 2000
