"""The shipped methods, and the classes that a method of your own builds on.

Importing a method's class here registers it under its name in lower case.
"""

from ncenet.methods.frost import AutoNovel as AutoNovel
from ncenet.methods.frost import FRoST as FRoST
from ncenet.methods.gcd import GCD as GCD
from ncenet.methods.gcd import Frozen as Frozen
from ncenet.methods.happy import Happy as Happy
from ncenet.methods.method import Losses as Losses
from ncenet.methods.method import Method as Method
from ncenet.methods.method import Step as Step
from ncenet.methods.method import Survey as Survey
from ncenet.methods.ncenet import NCENet as NCENet
