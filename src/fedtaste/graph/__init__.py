"""Node classification on a graph that is split between owners: GraphSAGE and FedSage+.

The aggregator imports ``classifier``, ``model_file``, ``relay``, ``schema`` and ``weights``, so
those use no torch.
"""
