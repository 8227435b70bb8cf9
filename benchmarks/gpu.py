"""Check a GPU's results against the CPU's, then time it against open_clip on the same GPU."""

from collections.abc import Callable, Iterator
from pathlib import Path

import encoding
import torch
import torch.nn.functional as F
import training_step
from rows import Row, at_least, report
from stock_clip import BATCH, LENGTH, Rivals, made_up_items, rivals_from_arguments
from torch import Tensor

from fedtaste.clip.backbone import Backbone, load_backbone
from fedtaste.clip.encoder import Encoder
from fedtaste.clip.frozen_pass import encode_records
from fedtaste.clip.readout import read_out
from fedtaste.clip.records import Layout
from fedtaste.data.sample import MODALITIES, Modality
from fedtaste.run_folder import read_run
from fedtaste_workbench import simulate

MIN_COSINE = {"frozen embeddings": 0.999, "prompted embeddings": 0.999, "gradients": 0.99}
MAX_LOSS_GAP = 0.05
PAIRS = 120


def towers_agree(rivals: Rivals, modality: Modality) -> Iterator[Row]:
    items = made_up_items(modality, 16)
    start = 0.1 * torch.randn(rivals.depth, 2, LENGTH, rivals.ours.towers[modality].width)
    direction = torch.randn(len(items), rivals.ours.embedding_size)

    def outcome(backbone: Backbone) -> tuple[Tensor, ...]:
        prompts = start.clone().requires_grad_()
        prepared = Encoder(backbone, modality, rivals.depth, None).prepare(items)
        embeddings = prepared.embed(range(len(items)), prompts).cpu()
        (gradient,) = torch.autograd.grad((embeddings * direction).sum(), prompts)
        return prepared.frozen.cpu(), embeddings.detach(), gradient.reshape(1, -1)

    exact = load_backbone(rivals.ours.name, rivals.weights, "cpu", "float32")
    sides = zip(MIN_COSINE.items(), outcome(rivals.ours), outcome(exact), strict=True)
    for (what, least), ours, reference in sides:
        cosine = float(F.cosine_similarity(ours, reference).min())
        path = f"{modality.capitalize()} tower: lowest cosine of {what}"
        yield Row(path, "float32 on the CPU", f"{cosine:.5f}", f"{least}", cosine > least)


def federations_agree(rivals: Rivals, scratch: Path) -> Row:
    """The default method with every role, so that all of a node's code runs on the device."""
    data = scratch / "pairs"
    data.mkdir()
    pairs = zip(made_up_items("image", PAIRS), made_up_items("text", PAIRS), strict=True)
    lines = ["image,caption"]
    for number, (image, caption) in enumerate(pairs):
        (data / f"{number}.jpg").write_bytes(image)
        lines.append(f"{number}.jpg,{caption}")
    (data / "captions.csv").write_text("\n".join(lines))

    def losses(device: str, name: str) -> dict[str, float]:
        nodes = {"teachers": 2, "image_students": 1, "text_students": 1, "participation": 1}
        model = {"backbone": rivals.ours.name, "weights": rivals.weights, "device": device}
        folders = {"out": scratch / name, "cache_dir": scratch / f"{name}-cache"}
        simulate(data / "captions.csv", quiet=True, rounds=2, **nodes, **model, **folders)
        return read_run(scratch / name).rounds[1]["losses"]

    ours, reference = losses(str(rivals.ours.device), "ours"), losses("cpu", "reference")
    gap = sum(abs(ours[name] - reference[name]) for name in reference) / sum(reference.values())
    path, target = "A federation: gap in the first round's losses", f"at most {MAX_LOSS_GAP:.0%}"
    return Row(path, "the CPU", f"{gap:.2%}", target, gap <= MAX_LOSS_GAP)


def captured(step: Callable[[], object]) -> Callable[[], None]:
    """The step as one CUDA graph. Capture needs a few steps on a side stream first."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph.replay


def graph_trial(rivals: Rivals, modality: Modality) -> Row:
    """The most that CUDA graphs could give: nodes would need one for each shape of batch."""
    tower = rivals.ours.towers[modality]
    layout = Layout(tower, rivals.depth)
    blocks = encode_records(layout, made_up_items(modality, BATCH))
    batch = layout.gather([record for block in blocks for record in block.values()])
    prompts = batch.start.new_zeros((rivals.depth, 2, LENGTH, tower.width), requires_grad=True)

    def step() -> object:
        return torch.autograd.grad(read_out(tower, batch, prompts).sum(), prompts)

    eager, replayed = rivals.typical(step, 41), rivals.typical(captured(step), 41)
    figures = f"{1000 * replayed:.2f} ms, {1000 * eager:.2f} ms"
    path = f"{modality.capitalize()} tower as a CUDA graph"
    return at_least(None, eager / replayed, path, "its kernels one by one", figures)


def measure(scratch: Path) -> Iterator[Row]:
    rivals = rivals_from_arguments(__doc__, scratch, device="cuda")
    for modality in MODALITIES:
        yield from towers_agree(rivals, modality)
    yield federations_agree(rivals, scratch)
    for modality in MODALITIES:
        yield from training_step.compare(rivals, modality, scratch)
        yield from encoding.compare(rivals, modality, scratch / "empty")
    if rivals.on_gpu:
        with torch.cuda.device(rivals.ours.device):
            yield from (graph_trial(rivals, modality) for modality in MODALITIES)


if __name__ == "__main__":
    report(measure)
