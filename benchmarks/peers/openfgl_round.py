"""OpenFGL's half of generator_round.py, which runs it with OpenFGL's own interpreter."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from scipy.sparse import csr_array
from torch_geometric.data import Data

folder, epochs, rounds = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
del sys.argv[1:]  # OpenFGL parses the command line when it is imported


def read_part(path: Path) -> tuple[Data, torch.Tensor]:
    """An owner's subgraph without its dangling edges, and each node's split."""
    arrays = np.load(path)
    links, features = (
        csr_array(
            tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr")),
            tuple(arrays[f"{name}_shape"]),
        )
        for name in ("adj", "attr")
    )
    nodes = features.shape[0]
    data = Data(
        x=torch.tensor(features.toarray()),
        edge_index=torch.tensor(np.array(links[:, :nodes].nonzero())).long(),
        y=torch.tensor(arrays["labels"]),
    )
    data.num_global_classes = len(arrays["class_names"])
    data.global_map = {node: node for node in range(nodes)}
    return data, torch.tensor(arrays["splits"])


def main() -> None:
    from openfgl.config import args
    from openfgl.flcore.fedsage_plus.client import FedSagePlusClient
    from openfgl.task.node_cls import NodeClsTask

    torch.set_num_threads(1)
    torch.manual_seed(0)
    np.random.seed(0)
    parts = [read_part(path) for path in sorted(folder.glob("owner-*/graph.npz"))]
    args.scenario, args.task, args.fl_algorithm = "subgraph_fl", "node_cls", "fedsage_plus"
    args.dataset, args.model, args.num_epochs = ["Cora"], ["gcn"], epochs
    NodeClsTask.local_subgraph_train_val_test_split = lambda task, *_: tuple(
        parts[task.client_id][1] == split for split in range(3)
    )
    pool: dict[str, object] = {}
    clients = [
        FedSagePlusClient(args, number, data, str(folder), pool, torch.device("cpu"))
        for number, (data, _) in enumerate(parts)
    ]
    seconds = []
    for number in range(rounds):
        pool.update(round=number, sampled_clients=list(range(len(clients))))
        started = time.perf_counter()
        for client in clients:
            client.execute()
            client.send_message()
        seconds.append(time.perf_counter() - started)
    weights = sum(part.numel() for part in clients[0].task.model.neighGen.parameters())
    print(json.dumps({"seconds": seconds, "generator_weights": weights}))


if __name__ == "__main__":
    main()
