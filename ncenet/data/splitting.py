"""Splitting images into sessions, a validation set and a test set, according to a protocol."""

from collections.abc import Sequence

import numpy as np

from ncenet.config import Protocol
from ncenet.data.manifest import session_split
from ncenet.errors import NcenetError

MAX_VALIDATION_PER_CLASS = 100


def split_images(
    protocol: Protocol, seed: int, classes: Sequence[str], labels: np.ndarray, test: np.ndarray, copies: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the indices of each split's images, shuffled so that their order does not reveal their labels.

    `labels` index `classes`, and `test` marks the source's own test set. `copies` marks duplicates of other images:
    they count towards a class's size, so that the published split sizes hold, but are never drawn.
    """
    needed = protocol.classes_seen(protocol.sessions)
    if len(classes) < needed:
        examples = ", ".join([*classes[:5], "..."] if len(classes) > 5 else classes)
        raise NcenetError(
            f"The source is too small for the protocol: it has {len(classes)} classes of {needed} ({examples})."
        )
    parts: dict[str, list[np.ndarray]] = {session_split(0): [], "validation": [], "test": []}
    pools = []
    for label, name in enumerate(classes[:needed]):
        members = np.flatnonzero(labels == label)
        test_images, rest = members[test[members]], members[~test[members]]
        pool = np.random.default_rng([seed, 0, label]).permutation(rest[~copies[rest]])
        if not test.any():
            test_images, pool = np.split(pool, [max(1, round(protocol.test * len(pool)))])
        if not len(test_images) or not len(pool):
            kind = "training" if len(test_images) else "test"
            raise NcenetError(f"The source is too small for the protocol: class '{name}' has no {kind} image.")
        parts["test"].append(test_images)
        if label < protocol.base_classes:
            size = len(pool) + int(copies[rest].sum())
            labelled, pool = np.split(pool, [max(1, round(protocol.labelled * size))])
            kept = min(len(labelled), protocol.max_labelled or len(labelled))
            validation = min(kept - 1, round(protocol.validation * kept))
            # The two sets are taken from opposite ends, so that a lower max_labelled gives a subset of each.
            parts[session_split(0)].append(labelled[: kept - validation])
            parts["validation"].append(labelled[len(labelled) - validation :])
        pools.append(pool)

    full_pools = list(pools)
    for session in range(1, protocol.sessions + 1):
        seen, now = protocol.classes_seen(session - 1), protocol.classes_seen(session)
        drawn = parts[session_split(session)] = []
        if protocol.redraw:
            pools = [
                np.random.default_rng([seed, 3, session, n]).permutation(pool) for n, pool in enumerate(full_pools)
            ]
        for kind, first, last, wanted in (
            ("seen", 0, seen, protocol.seen_images * (seen if protocol.seen_per_class else 1)),
            ("new", seen, now, protocol.new_images),
        ):
            left = np.array([len(pool) for pool in pools[first:last]], dtype=int)
            total = wanted if isinstance(wanted, int) else int(left.sum())
            if left.sum() < total:
                repeats = f" ({copies.sum()} files repeat other images and are not used)" if copies.any() else ""
                raise NcenetError(
                    f"The source is too small for the protocol: session {session} needs {total} images of its "
                    f"{last - first} {kind} classes, and {left.sum()} are left{repeats}."
                )
            for label, share in enumerate(even_shares(total, left), first):
                taken, pools[label] = np.split(pools[label], [share])
                drawn.append(taken)

    return {
        name: np.random.default_rng([seed, 1, number]).permutation(np.concatenate(chosen))
        for number, (name, chosen) in enumerate(parts.items())
    }


def even_shares(total: int, available: np.ndarray) -> np.ndarray:
    """Divide `total` among classes as evenly as `available` allows. The largest classes supply the remainder."""
    shares = np.zeros_like(available)
    for position, index in enumerate(np.argsort(available, kind="stable")):
        shares[index] = min(available[index], total // (len(available) - position))
        total -= shares[index]
    return shares


def hold_out(labels: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask of the validation images among a user's labelled ones: a quarter of each class, up to a limit."""
    held, random = np.zeros(len(labels), dtype=bool), np.random.default_rng([seed, 2])
    for label in np.unique(labels):
        members = random.permutation(np.flatnonzero(labels == label))
        held[members[: min(len(members) // 4, MAX_VALIDATION_PER_CLASS)]] = True
    return held
