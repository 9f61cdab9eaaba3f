"""From images to features: the frozen trunk's tokens, their caches, and the extractor."""
