"""What the scores are called wherever people read them."""

_NAMES = {
    "r1_sum": "R@1 sum",
    "class_map": "Class mAP",
    **{f"i2t_r{k}": f"Image to text R@{k}" for k in (1, 5, 10)},
    **{f"t2i_r{k}": f"Text to image R@{k}" for k in (1, 5, 10)},
    "own_accuracy": "Accuracy in own subgraph",
}


def score_name(key: str) -> str:
    return _NAMES.get(key) or key.replace("_", " ").capitalize()
