"""The mathematics of the catalogue, on NumPy arrays: classifying an image, and finding a batch's new categories."""
