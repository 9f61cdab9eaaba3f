"""Features with known categories: a frozen part and a trained part, with noise that is far from round."""

import numpy as np

from ncenet.discovery.catalogue import Catalogue
from ncenet.features.parts import MEAN_PATCH, PRETRAINED, TRAINED, Features

FROZEN, WIDTH, SMALLEST = 96, 144, 8


def named(features):
    return Features(features, (PRETRAINED, MEAN_PATCH, TRAINED))


def answer(catalogue, features, merged_into=None):
    return catalogue.score(named(features)).rank(merged_into)


class World:
    def __init__(self, seed, classes=40):
        self.random = np.random.default_rng(seed)
        self.means = self.random.normal(size=(classes, WIDTH))
        self.mixing = self.random.normal(size=(WIDTH, WIDTH)) * np.linspace(0.05, 0.2, WIDTH)[:, None]

    def draw(self, sizes):
        """`sizes` maps a class to its number of images."""
        labels = self.random.permutation(np.repeat(list(sizes), list(sizes.values())))
        noise = self.random.normal(size=(len(labels), WIDTH)) @ self.mixing
        return (3 + self.means[labels] + noise).astype(np.float32), labels

    def outliers(self, count):
        return (3 + self.random.normal(size=(count, WIDTH)) * 1.8).astype(np.float32)

    def catalogue(self, classes=10, size=60):
        features, labels = self.draw(dict.fromkeys(range(classes), size))
        held = np.isin(np.arange(len(labels)), [np.flatnonzero(labels == c)[: size // 4] for c in range(classes)])
        return Catalogue.fit(named(features), labels, held, SMALLEST, self.random)

    def extend(self, catalogue, features, count=None):
        return catalogue.extended(named(features), count, SMALLEST, self.random)[:2]
