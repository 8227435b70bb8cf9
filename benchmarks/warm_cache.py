"""For the benchmarks that say "cache warm"."""

from pathlib import Path

from fedtaste.clip.backbone import load_backbone
from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.encoder import Encoder
from fedtaste.data.reading import read_dataset
from fedtaste.retrieval.holdings import Holdings
from fedtaste.settings import Settings


def warm_cache(data: Path) -> None:
    """Put all of a data set into the user's activation cache, at the default depth."""
    backbone, depth = load_backbone(), Settings().prompt_depth
    encoders = {m: Encoder(backbone, m, depth, ActivationCache()) for m in backbone.towers}
    Holdings(read_dataset(data).samples, encoders)
