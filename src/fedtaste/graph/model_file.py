"""model.safetensors of a graph run. Its weights load into PyG's ``GraphSAGE`` as they are."""

import json

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fedtaste.errors import Rejected
from fedtaste.graph.classifier import Classifier
from fedtaste.graph.schema import Schema
from fedtaste.graph.weights import Floats, unpack
from fedtaste.settings import Settings
from fedtaste.wire import tensors

FORMAT_VERSION = 1
LAYERS = {"convs.0": "first", "convs.1": "second"}


def save_model(classifier: Classifier, weights: Floats) -> bytes:
    schema, parts = classifier.schema, unpack(weights, classifier.layout)
    arrays = {"shift": schema.shift, "scale": schema.scale}
    for name, layer in LAYERS.items():
        own, neighbours = np.split(parts[layer].T.copy(), 2)
        arrays[f"{name}.lin_r.weight"] = own
        arrays[f"{name}.lin_l.weight"] = neighbours
        arrays[f"{name}.lin_l.bias"] = parts[f"{layer}_bias"]
    # One entry, because safetensors writes several in an order that differs between processes.
    about = {"format": FORMAT_VERSION, "columns": schema.columns, "classes": schema.classes}
    return safetensors.numpy.save(arrays, {"graph": json.dumps(about)})


def load_model(contents: bytes, settings: Settings) -> tuple[Classifier, Floats]:
    """The inverse of ``save_model``, with the checks of anything else that is received."""
    try:
        arrays = safetensors.numpy.load(contents)
        header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")])
        about = json.loads(header["__metadata__"]["graph"])
        if about["format"] != FORMAT_VERSION:
            raise Rejected(f"the model is not of format {FORMAT_VERSION}")
        schema = Schema(about["columns"], about["classes"], arrays["shift"], arrays["scale"])
        classifier = Classifier(Schema.decode(schema.encode()), settings)
        parts = []
        for name in LAYERS:
            matrix = np.vstack([arrays[f"{name}.lin_r.weight"], arrays[f"{name}.lin_l.weight"]])
            parts += [matrix.T.ravel(), arrays[f"{name}.lin_l.bias"]]
        return classifier, classifier.decode(tensors.encode(np.concatenate(parts)), "the model")
    except (SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise Rejected(f"the model is not a graph classifier ({error})") from None
