import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from fedtaste.clip import cache as cache_module
from fedtaste.clip.backbone import load_backbone
from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.encoder import Encoder
from fedtaste.errors import FedTasteError
from tiny_clip import TEXTS, make_images, make_tiny_clip

MB = 0.001


def records(numbers, size=50_000):
    return {n.to_bytes(16, "little"): np.full(size, n % 251, np.uint8) for n in numbers}


def intact(cache, wanted):
    """How many of the records are found; any that is must be right."""
    found = dict(cache.find(wanted))
    assert all(np.array_equal(place.read(), wanted[key]) for key, place in found.items())
    return len(found)


def cached_at_start(encoder, items):
    reports = []
    activations = encoder.prepare(items, lambda done, total: reports.append((done, total)))
    assert reports[-1] == (len(items), len(items))
    return reports[0][0], activations


def outputs(activations):
    prompts = torch.full((3, 2, 4, 64), 0.1, requires_grad=True)
    embeddings = activations.embed(range(len(activations)), prompts)
    gradient = torch.autograd.grad(embeddings.sum(), prompts)[0]
    return torch.cat([activations.frozen.flatten(), embeddings.flatten(), gradient.flatten()])


def test_cold_warm_and_overfull_caches_give_the_same_bits(backbone, tmp_path, caplog):
    images = make_images(80)
    expected = outputs(Encoder(backbone, "image", 3, None).prepare(images))
    encoder = Encoder(backbone, "image", 3, ActivationCache(tmp_path / "roomy"))
    encoder.prepare(images[30:40])
    for already in (10, 80):
        found, activations = cached_at_start(encoder, images)
        assert found == already
        assert torch.equal(outputs(activations), expected)
    assert not caplog.text

    small = ActivationCache(tmp_path / "small", 0.2 * MB)
    assert torch.equal(outputs(Encoder(backbone, "image", 3, small).prepare(images)), expected)
    assert 0 < sum(path.stat().st_size for path in small.folder.iterdir()) <= 200_000
    assert caplog.text.count("--cache-gb") == 1


def test_images_are_known_by_their_contents(backbone, tmp_path):
    encoder = Encoder(backbone, "image", 2, ActivationCache(tmp_path))
    first, second = make_images(2)
    path = tmp_path / "photo.png"
    path.write_bytes(first)
    encoder.prepare([str(path)])
    assert cached_at_start(encoder, [first, str(path)])[0] == 2
    path.write_bytes(second)
    assert cached_at_start(encoder, [str(path)])[0] == 0


def test_other_weights_depths_and_precisions_share_nothing(tiny, tmp_path):
    cache, (_, other) = ActivationCache(tmp_path), make_tiny_clip(tmp_path, seed=1)
    variants = [(tiny[1], "float32", 2), (other, "float32", 2)]
    variants += [(tiny[1], "bfloat16", 2), (tiny[1], "float32", 3)]
    for weights, precision, depth in variants:
        encoder = Encoder(load_backbone("Tiny", weights, "cpu", precision), "text", depth, cache)
        assert cached_at_start(encoder, TEXTS)[0] == 0


def test_the_least_recently_used_segment_goes_unless_it_is_in_use(tmp_path):
    cache = ActivationCache(tmp_path, MB)  # Four segments of four records.
    held, reused, stale, newest, extra = (records(range(n, n + 4)) for n in range(0, 20, 4))
    places = cache.add(held)
    for group in (reused, stale, newest):
        cache.add(group)
    for age, path in enumerate(sorted(cache.folder.glob("*.segment"))):
        os.utime(path, (age, age))
    assert intact(cache, reused) == 4
    cache.add(extra)
    assert [intact(cache, g) for g in (held, reused, stale, newest, extra)] == [4, 4, 0, 4, 4]
    assert len(places) == 4


@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "noise", "delete"])
def test_damage_costs_records_but_never_gives_wrong_ones(tmp_path, damage):
    cache, wanted = ActivationCache(tmp_path, 4 * MB), records(range(10))
    cache.add(wanted)
    (path,) = cache.folder.glob("*.segment")
    data = path.read_bytes()
    path.write_bytes(
        {
            "flip": data[:120_000] + b"\xff" + data[120_001:],
            "cut": data[:120_000],
            "noise": np.random.default_rng(0).bytes(len(data)),
        }.get(damage, b"")
    )
    if damage == "delete":
        shutil.rmtree(cache.folder)
    assert intact(cache, wanted) == {"flip": 9, "cut": 2}.get(damage, 0)
    cache.add(wanted)
    assert intact(cache, wanted) == 10


WRITER = """
import sys, numpy as np
from fedtaste.clip.cache import ActivationCache
cache = ActivationCache(sys.argv[1], 0.2)
for n in range(int(sys.argv[2]), 4000, 2):
    cache.add({n.to_bytes(16, "little"): np.full(9000, n % 251, np.uint8)})
    print(n, flush=True)
"""


def test_processes_and_threads_write_at_once_and_may_be_killed(tmp_path):
    cache = ActivationCache(tmp_path, 0.2)
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, first], stdout=subprocess.PIPE)
        for first in "01"
    ]
    written = [int(writer.stdout.readline()) for writer in writers]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: cache.add(records([n], 9000)), range(5000, 5100)))
    for writer in writers:
        writer.kill()
        with writer:
            written += map(int, writer.stdout)
    cache.add(records([6000], 9000))
    written += [*range(5000, 5100), 6000]
    assert intact(cache, records(written, 9000)) == len(written)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits")
def test_a_write_that_fails_half_way_loses_only_itself(tmp_path, caplog):
    import resource

    cache = ActivationCache(tmp_path, 4 * MB)
    cache.add(records(range(2)))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (130_000, limits[1]))
    try:
        assert cache.add(records(range(2, 4))) == {}
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "no room" in caplog.text
    cache.add(records([4]))
    assert intact(cache, records(range(5))) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's memory counters")
def test_reading_does_not_keep_everything_resident(tmp_path, monkeypatch):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    monkeypatch.setattr(cache_module, "_RESIDENT", 5_000_000)
    places = ActivationCache(tmp_path).add(records(range(100), 1_000_000))
    before = resident()
    assert sum(int(place.read().max()) for place in places.values()) == 4950
    assert resident() - before < 30_000_000


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_the_cache_is_private(tmp_path):
    cache = ActivationCache(tmp_path)
    cache.add(records([1]))
    assert not any(
        p.stat().st_mode & 0o077 for p in [cache.folder, *cache.folder.glob("*.segment")]
    )


def test_an_unusable_folder_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FedTasteError, match="--cache-dir"):
        ActivationCache(tmp_path / "file")
