"""Which settings a run reads. An ablation that changes nothing would pass for a finding."""

from ncenet.config.schema import METHODS, RESNET, Config, is_file_method

OWN_SECTIONS = ("ncrl", "bckd", "frost")  # Each is for the incremental sessions of one method.
HEADED = ("frost", "autonovel", "happy")  # These name images with a head, and the others through the catalogue.
CONTRASTIVE = ("ncenet", "frozen", "gcd", "happy")
# The methods that read a key, or else its section. One in a file of its own may read any.
READERS: dict[str, tuple[str, ...]] = {"ncrl": ("ncenet",), "bckd": ("ncenet",), "frost": ("frost",)}
READERS |= {f"frost.{name}": ("frost", "autonovel") for name in ("top", "ramp_epochs", "consistency")}
READERS |= dict.fromkeys(("head", "base.temperature", "base.supervised_weight"), CONTRASTIVE)
READERS["discovery.min_images"] = tuple(method for method in METHODS if method not in HEADED)


def reads(method: str, key: str) -> bool:
    readers = READERS.get(key) or READERS.get(key.partition(".")[0])
    return not readers or method in readers or is_file_method(method)


def why_idle(config: Config, key: str) -> str | None:
    """What leaves `key` without effect, if anything does, as the end of a sentence."""
    section, _, name = key.partition(".")
    if not reads(config.method, key) or (config.method, section) == ("frozen", "incremental"):
        return f"on method={config.method}."
    if is_file_method(config.method):
        return None
    if section in (*OWN_SECTIONS, "incremental") and name != "epochs" and not config.incremental.epochs:
        return "with incremental.epochs=0. Add incremental.epochs=20."
    if name == "step_epochs" and getattr(config, section).schedule != "steps":
        return f"without {section}.schedule=steps."
    if key in ("backbone.trained_blocks", "compile") and config.backbone.name == RESNET:
        return f"on {RESNET}."
    neighbourly = config.ncrl.prototypes == "commonalities"
    if key in (("ncrl.prototype_count",) if neighbourly else ("ncrl.neighbours", "ncrl.threshold")):
        return f"with ncrl.prototypes={config.ncrl.prototypes}."
    if key == "ncrl.neighbours" and config.ncrl.threshold is not None:
        return "with an ncrl.threshold."
    if key == "bckd.temperature" and config.bckd.loss == "mse":
        return "with bckd.loss=mse."
    return None
