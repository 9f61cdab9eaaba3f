# For scikit-learn's digits: 6 classes, then 2 sessions of 2.
base_classes: 6
labelled: 0.7
validation: 0.25
sessions: 2
new_classes: 2
new_images: 180
seen_images: 100
