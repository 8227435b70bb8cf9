"""A run folder that is given again must not answer for other data or settings."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fedtaste.data.graph_partition import write_graph
from fedtaste.data.sample import Sample
from fedtaste.errors import FedTasteError
from fedtaste.settings import configure
from fedtaste_workbench import simulate
from fedtaste_workbench.display import Display
from fedtaste_workbench.splitting import Source, split_source
from graph_federation import citation_graph

QUICK = {"method": "fedsage", "rounds": 1, "partition": "random", "quiet": True}


def test_a_finished_run_answers_only_for_its_own_features_and_settings(graph, tmp_path):
    again = {**QUICK, "out": tmp_path / "run", "seed": 1, "learning_rate": 0.5}
    first = simulate(graph, **again)
    assert simulate(graph, **again, device="cpu", teachers=2, eigenvalues=2) == first
    for left_out in ("method", "seed", "learning_rate"):
        with pytest.raises(FedTasteError, match=f"holds a run with {left_out} "):
            simulate(graph, **{key: value for key, value in again.items() if key != left_out})
    original = citation_graph(nodes=200)
    write_graph(replace(original, features=original.features * np.float32(2)), graph)
    with pytest.raises(FedTasteError, match="holds a run with data"):
        simulate(graph, **again)


def test_images_and_weights_count_by_their_contents_and_not_by_their_place(tmp_path):
    def identity(folder, first_image=b"0", weights=b"0"):
        folder.mkdir()
        (folder / "weights").write_bytes(weights)
        samples = []
        for number, split in enumerate(["train"] * 5 + ["validation", "test"]):
            (image := folder / f"{number}.png").write_bytes(bytes(number) or first_image)
            samples.append(Sample(str(image), ("a caption",), "a label", split))
        settings = configure({"weights": folder / "weights"})
        source = Source("retrieval", samples)
        return split_source(source, settings, Display(quiet=True), pooled=True).identity

    first = identity(tmp_path / "first")
    assert identity(tmp_path / "moved") == first
    assert identity(tmp_path / "retouched", first_image=b"1") != first
    assert identity(tmp_path / "tuned", weights=b"1") != first


def test_simulations_started_together_get_a_folder_each(graph, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda seed: simulate(graph, **QUICK, seed=seed), range(3))
        assert {run["folder"] for run in found} == {f"runs/fedsage-{n}" for n in (1, 2, 3)}
    with pytest.raises(FedTasteError, match="HOST:PORT"):
        simulate(graph, **QUICK, ray="no address")
    assert len(list(Path("runs").iterdir())) == 3


def test_the_settings_file_of_a_live_aggregator_serves_a_simulation_too(graph, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        theirs = {"listen": address, "health_listen": address}
        theirs |= {"certificate": tmp_path / "absent.pem", "private_key": tmp_path / "absent.key"}
        assert simulate(graph, out=tmp_path / "run", **QUICK, **theirs)["rounds"] == 1
