"""Building, saving and loading the method's model for each session."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from numpy.random import SeedSequence

from ncenet.config import Config
from ncenet.config.schema import is_file_method
from ncenet.methods import Frozen, Method
from ncenet.models.backbone import Backbone
from ncenet.runs import checkpoints
from ncenet.runs.checkpoints import Info
from ncenet.runs.store import RunStore
from ncenet.runtime.first_rank import on_first_rank

_GENERATOR_IN_USE = threading.RLock()


class SessionModels:
    """A run's model for each session. A shipped method's last two stay in memory, so that none is read twice."""

    def __init__(self, config: Config, method_class: type[Method], backbone: Backbone, device: torch.device) -> None:
        self.config, self.method_class, self._backbone, self._device = config, method_class, backbone, device
        self._recent: dict[tuple[RunStore, int], Method] = {}

    @property
    def is_frozen(self) -> bool:
        """Whether the base session's model serves every later session as it is."""
        return self.method_class is Frozen

    def build(self, classes: Sequence[int], previous: Method | None = None) -> Method:
        """Return a model for the last session of `classes`. Layers that `previous` lacks start from the run's seed."""
        with seeded(self.config, len(classes) - 1):
            method = self.method_class(self.config, self._backbone, classes).to(self._device, torch.float32).eval()
        if previous is not None:
            method.inherit(previous)
        return method

    def load(self, store: RunStore, session: int) -> Method:
        """Return a session's saved model. Under `frozen`, that is the model of the session that saved its weights."""
        if (store, session) in self._recent:
            return self._recent[store, session]
        info = checkpoints.model_info(store, session)
        if self.is_frozen and info["weights_of"] != session:
            return self.load(store, info["weights_of"])
        method = self.build(info["classes"])
        method.load_state(checkpoints.load_weights(store, session))
        return self._remember(store, session, method)

    def save(self, store: RunStore, method: Method, info: Info) -> None:
        """Save a finished model. If it equals the last session's, its weights are not written again."""
        unchanged = method.session and not method.stage.epochs and _equals_previous(method)
        weights = None if unchanged else method.state()
        checkpoints.save_model(store, method.session, weights, info | {"classes": method.classes})
        vars(method).pop("previous", None)  # Each model would keep all the earlier ones in memory.
        self._remember(store, method.session, method)

    def _remember(self, store: RunStore, session: int, method: Method) -> Method:
        if not is_file_method(self.config.method):  # A user's method may hold state that a resumed run would lack.
            self._recent = dict([*self._recent.items()][-1:]) | {(store, session): method}
        return method


@on_first_rank
def _equals_previous(method: Method) -> bool:
    now, before = method.state_dict(), method.previous.state_dict()
    return now.keys() == before.keys() and all(torch.equal(now[name], before[name]) for name in now)


@contextmanager
def seeded(config: Config, session: int) -> Iterator[None]:
    """Seed torch's global generator, which initialises layers, and restore the caller's state afterwards."""
    seed = config.seed_of(session)
    if session:
        seed = int(SeedSequence([seed, session]).generate_state(1)[0])
    with _GENERATOR_IN_USE, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
