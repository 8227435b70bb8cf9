"""Randomness as a function of the run's seed, so that no result depends on timing."""

import hashlib

import numpy as np


def derive_seed(seed: int, *purpose: int | str) -> int:
    """A 63-bit seed for one purpose, such as ``("train", round, node)``."""
    digest = hashlib.blake2b(repr((seed, *map(str, purpose))).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def random_for(seed: int, *purpose: int | str) -> np.random.Generator:
    """A generator that depends on the seed and the purpose alone."""
    return np.random.default_rng(derive_seed(seed, *purpose))
