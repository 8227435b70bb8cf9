"""MedMNIST's npz files: train_images, train_labels, val_images and so on."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from fedtaste.data.columns import Columns
from fedtaste.data.formats.parquet import MAX_UNPACKED_BYTES
from fedtaste.data.images import png_bytes
from fedtaste.data.listing import Listing, Record, limit_records
from fedtaste.errors import FedTasteError

# The files hold only numbers, which would match other sites' numbers by accident.
_CLASS_NAMES = {
    "pneumoniamnist": "normal; pneumonia",
    "breastmnist": "malignant; normal, benign",
    "octmnist": "choroidal neovascularization; diabetic macular edema; drusen; normal",
    "bloodmnist": "basophil; eosinophil; erythroblast; immature granulocytes; lymphocyte; "
    "monocyte; neutrophil; platelet",
    "pathmnist": "adipose; background; debris; lymphocytes; mucus; smooth muscle; "
    "normal colon mucosa; cancer-associated stroma; colorectal adenocarcinoma epithelium",
    "dermamnist": "actinic keratoses and intraepithelial carcinoma; basal cell carcinoma; "
    "benign keratosis-like lesions; dermatofibroma; melanoma; melanocytic nevi; vascular lesions",
    **dict.fromkeys(
        ("organamnist", "organcmnist", "organsmnist"),
        "bladder; femur-left; femur-right; heart; kidney-left; kidney-right; liver; lung-left; "
        "lung-right; pancreas; spleen",
    ),
}


def read_medmnist(path: Path, columns: Columns) -> list[Listing]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES // 10**9} GB")
        with np.load(path, allow_pickle=False) as arrays:
            splits = [split for split in ("train", "val", "test") if f"{split}_images" in arrays]
            if not splits:
                raise ValueError("it has no train_images, val_images or test_images")
            return [
                _listing(
                    path,
                    split,
                    arrays[f"{split}_images"],
                    arrays.get(f"{split}_labels") if columns.label != "" else None,
                )
                for split in splits
            ]
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise FedTasteError(
            f"Cannot read {path} as MedMNIST: {error}. Use a two-dimensional MedMNIST file."
        ) from error


def _listing(path: Path, split: str, images: np.ndarray, labels: np.ndarray | None) -> Listing:
    if images.dtype != np.uint8 or images.ndim < 3 or images.shape[3:] not in ((), (1,), (3,)):
        raise ValueError(
            f"{split}_images is {images.dtype} of shape {images.shape}, "
            "not uint8 of shape (images, height, width) or (images, height, width, 3)"
        )
    limit_records(path, len(images))
    if labels is not None and labels.shape[:1] != images.shape[:1]:
        raise ValueError(f"{split}_images and {split}_labels differ in length")
    form, words = "MedMNIST", [""] * len(images)
    if labels is not None and labels.size > len(labels):
        form += " (labels not used: each image has several)"
    elif labels is not None:
        known = next((v for key, v in _CLASS_NAMES.items() if key in path.stem.lower()), None)
        names = dict(enumerate(known.split("; "))) if known else {}
        form += "" if names else " (labels stay numbers: the file's name is not a known set's)"
        words = [names.get(label, str(label)) for label in labels.ravel().tolist()]
    images = images[..., 0] if images.shape[3:] == (1,) else images
    records = [Record(i + 1, png_bytes(images[i]), (), words[i], split) for i in range(len(images))]
    return Listing(path, form, f"{split} image", records)
