"""The methods, and what a method in a file of its own builds on."""

from ncenet.methods.frost import AutoNovel, FRoST
from ncenet.methods.gcd import GCD, Frozen
from ncenet.methods.happy import Happy
from ncenet.methods.method import Losses, Method, Step, Survey
from ncenet.methods.ncenet import NCENet

__all__ = ["GCD", "AutoNovel", "FRoST", "Frozen", "Happy", "Losses", "Method", "NCENet", "Step", "Survey"]
