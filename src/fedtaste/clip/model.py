"""A trained image-text model, for use on raw images and texts."""

import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from fedtaste import run_folder
from fedtaste.clip.backbone import Backbone, load_backbone
from fedtaste.clip.cache import ActivationCache
from fedtaste.clip.encoder import Encoder, Progress
from fedtaste.clip.towers import Item
from fedtaste.data.sample import Modality
from fedtaste.data.text_files import clean_text
from fedtaste.errors import FedTasteError
from fedtaste.retrieval.model_file import SavedModel, read_model
from fedtaste.structure.calibration import Floats

PathLike = str | os.PathLike[str]
ImageLike = PathLike | bytes | Image.Image

MAX_FILE_BYTES = 2**30
_IN_MEMORY: dict[Modality, int] = {"image": 200, "text": 2000}
"""Items whose activations are held at one time when there is no cache."""


class BeforeAndAfter(NamedTuple):
    """Unit embeddings [n, embedding size] of the same items."""

    zero_shot: Floats
    trained: Floats


class Model:
    """Frozen CLIP with a run's prompts and calibration. Made by `load`; threads may share it."""

    def __init__(self, saved: SavedModel, backbone: Backbone, identity: str) -> None:
        self.backbone = backbone
        self.identity = identity
        """A digest of the model file. Embeddings are comparable only if theirs are equal."""
        self._calibration = saved.calibration
        self._prompts = {m: torch.tensor(prompts) for m, prompts in saved.prompts.items()}

    def encode_image(self, images: ImageLike | Iterable[ImageLike]) -> Floats:
        """Unit embeddings [n, embedding size] of paths, files' contents or PIL images."""
        return self.encode("image", list(map(_image_source, _one_or_many(images)))).trained

    def encode_text(self, texts: str | Iterable[str]) -> Floats:
        """Unit embeddings [n, embedding size]. CLIP reads a text's first 75 tokens."""
        texts = list(_one_or_many(texts))
        for text in texts:
            if not isinstance(text, str):
                raise FedTasteError(f"encode_text takes strings, but was given {text!r:.60}.")
        return self.encode("text", [clean_text(text) or text for text in texts]).trained

    def scores(self, images: Floats, texts: Floats) -> Floats:
        """Calibrated scores [images, texts] from unit embeddings. Runs are measured by these."""
        return self.fold("image", images) @ self.fold("text", texts).T

    def fold(self, modality: Modality, embeddings: Floats) -> Floats:
        """Slightly longer rows, such that an image's times a text's is their score.

        This is the form for a vector index that ranks by inner product.
        """
        embeddings, size = np.asarray(embeddings, np.float32), self.backbone.embedding_size
        if modality not in self._prompts or embeddings.shape[1:] != (size,):
            raise FedTasteError(
                f"Expected 'image' or 'text' embeddings of shape [n, {size}], as encode_image and "
                f"encode_text give, but got {modality!r} and {list(embeddings.shape)}."
            )
        if self._calibration:
            return self._calibration.fold(modality, embeddings)
        return np.pad(embeddings, ((0, 0), (0, 2)))

    def encode(
        self,
        modality: Modality,
        items: Sequence[Item],
        cache: ActivationCache | None = None,
        progress: Progress = lambda done, total: None,
    ) -> BeforeAndAfter:
        """Both models' embeddings from one pass, in bounded memory. Repeats are encoded once."""
        prompts = self._prompts[modality]
        encoder = Encoder(self.backbone, modality, len(prompts), cache)
        places = {item: place for place, item in enumerate(dict.fromkeys(items))}
        distinct = list(places)
        both = np.empty((2, len(distinct), self.backbone.embedding_size), np.float32)
        step = max(1, len(distinct)) if cache else _IN_MEMORY[modality]
        for first in range(0, len(distinct), step):

            def report(done: int, _: int, first: int = first) -> None:
                progress(first + done, len(distinct))

            activations = encoder.prepare(distinct[first : first + step], report, steady=False)
            both[0, first : first + step] = activations.frozen.cpu().numpy()
            both[1, first : first + step] = activations.embed_all(prompts).cpu().numpy()
        rows = [places[item] for item in items]
        return BeforeAndAfter(both[0, rows], both[1, rows])


def load(
    path: PathLike, *, weights: PathLike | None = None, device: str | torch.device = "auto"
) -> Model:
    """The model in a run folder, a node's output folder or a model file.

    The backbone that it names is downloaded, unless `weights` is a local copy.
    """
    file = _model_file(Path(path).expanduser())
    contents = file.read_bytes()
    saved = read_model(contents, str(file))
    backbone = load_backbone(saved.backbone, None if weights is None else Path(weights), device)
    if backbone.digest != saved.digest:
        raise FedTasteError(
            f"{file} was trained on other weights of {saved.backbone} than "
            f"{weights or 'the published ones'}. Pass the file that the nodes used with --weights."
        )
    towers, calibration = backbone.towers, saved.calibration
    if any(
        len(prompts) > towers[modality].layers
        or prompts.shape[3] != towers[modality].width
        or (calibration and calibration.means[modality].shape[1] != backbone.embedding_size)
        for modality, prompts in saved.prompts.items()
    ):
        raise FedTasteError(f"{file} is damaged: it does not fit {saved.backbone}. Copy it again.")
    return Model(saved, backbone, hashlib.sha256(contents).hexdigest())


def _model_file(path: Path) -> Path:
    file = path / run_folder.MODEL if path.is_dir() else path
    if (path / run_folder.DATABASE).exists() and not file.exists():
        raise FedTasteError(f"The run in {path} has no model yet. Let it finish first.")
    if not file.is_file():
        raise FedTasteError(f"There is no model at {file}. Name a run folder or a model file.")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise FedTasteError(
            f"{file} is too large to be a run's {run_folder.MODEL}. Check the path."
        )
    return file


def _one_or_many(given: Any) -> Iterable[Any]:
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | io.IOBase)
    return given if several else [given]


def _image_source(image: ImageLike) -> Item:
    if isinstance(image, bytes):
        return image
    if isinstance(image, str | os.PathLike):
        return os.path.expanduser(image)
    if not isinstance(image, Image.Image):
        raise FedTasteError(
            f"encode_image takes paths, bytes or PIL images, not {type(image).__name__}. "
            "Wrap an array with PIL.Image.fromarray, and read an open file."
        )
    try:
        image.load()
    except (AssertionError, AttributeError, OSError, ValueError):
        raise FedTasteError(
            "Cannot read a PIL image: its file is closed or damaged. Pass its path instead."
        ) from None
    # As a lossless file, the image is turned upright and into RGB just as training's were.
    file = io.BytesIO()
    if image.mode in ("CMYK", "F", "I", "I;16", "I;16B", "LAB"):
        image.save(file, "TIFF", compression="raw", exif=image.getexif())
    else:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        image.save(file, "PNG", compress_level=0, exif=image.getexif())
    return file.getvalue()
