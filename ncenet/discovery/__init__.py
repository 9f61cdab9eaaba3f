"""The catalogue: it names one image, and finds the new categories in a batch. Arrays in, arrays out."""
