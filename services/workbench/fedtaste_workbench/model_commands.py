"""The commands that use a finished run: evaluate, embed, search and report."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtaste.command_line import with_settings
from fedtaste.data.sample import Modality, Sample
from fedtaste.errors import FedTasteError
from fedtaste.settings import ColumnSettings, Configuration

if TYPE_CHECKING:
    from fedtaste.clip.cache import ActivationCache
    from fedtaste.clip.model import Model
    from fedtaste_workbench.display import Display


class Rows(StrEnum):
    test = "test"
    validation = "validation"
    train = "train"
    all = "all"


class Among(StrEnum):
    images = "images"
    texts = "texts"


Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder or a model file.")]
Split = Annotated[
    Rows | None,
    typer.Option(help="The rows to use.  [default: test, else validation, else all]"),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
GALLERY = Path("gallery.safetensors")
_AMONG: dict[Among, Modality] = {Among.images: "image", Among.texts: "text"}
_MODEL = ("weights", "device", "cache_dir")


@with_settings(ColumnSettings, also=(*_MODEL, "cache_gb"))
def evaluate(
    settings: Configuration,
    run: Run,
    data: Annotated[Path, typer.Option(metavar="PATH", help="Pairs, or labelled images.")],
    split: Split = None,
    template: Annotated[
        str, typer.Option(help="The caption that stands for a class, with {} for its label.")
    ] = "a photo of a {}",
    as_json: AsJson = False,
) -> None:
    """Score a model beside zero-shot CLIP: recall both ways, class mAP and accuracy."""
    from fedtaste.clip import evaluation
    from fedtaste_workbench.display import Display
    from fedtaste_workbench.score_table import show_scores

    display, model = Display(), _load(run, settings)
    everything = _read(data, settings, display)
    rows, samples = evaluation.choose_split(everything, split)
    labels = (sample.label for sample in everything)
    scores = evaluation.evaluate(model, samples, template, labels, _cache(settings), display.task)
    if as_json:
        print(json.dumps({"split": rows, "samples": len(samples), **scores}, indent=2))
    else:
        show_scores(f"{rows.capitalize()} data ({len(samples):,}), %", *scores.values())
    if rows == "all":
        display.say(["All rows were scored: any that were trained on flatter the model."])


@with_settings(ColumnSettings, also=_MODEL)
def embed(
    settings: Configuration,
    run: Run,
    data: Annotated[Path, typer.Option(metavar="PATH", help="Images, texts or both.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"The gallery.  [default: {GALLERY}]")
    ] = None,
    split: Annotated[Rows, typer.Option(help="The rows to use.")] = Rows.all,
) -> None:
    """Embed images and texts once, into a gallery for search or for a vector index."""
    from fedtaste.clip.evaluation import choose_split
    from fedtaste.clip.gallery import embed_gallery, is_gallery, named_items, write_gallery
    from fedtaste_workbench.display import Display

    if out is None and GALLERY.exists():
        raise FedTasteError(f"There is a {GALLERY} already. Name it, or another file, with --out.")
    out = out or GALLERY
    if out.exists() and not is_gallery(out):
        raise FedTasteError(f"{out} exists and is not a gallery. Choose another file with --out.")
    display, model = Display(), _load(run, settings)
    _, samples = choose_split(_read(data, settings, display), split)
    out.parent.mkdir(parents=True, exist_ok=True)  # A bad path should fail before the long part.
    gallery = embed_gallery(model, named_items(samples), task=display.task)
    write_gallery(gallery, out)
    print(f"{out}: {len(gallery.names['image']):,} images, {len(gallery.names['text']):,} texts")


@with_settings(ColumnSettings, also=(*_MODEL, "cache_gb"))
def search(
    settings: Configuration,
    run: Run,
    text: Annotated[str | None, typer.Option(help="Search for this text.")] = None,
    image: Annotated[Path | None, typer.Option(metavar="FILE", help="Or for this image.")] = None,
    gallery: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"What `embed` wrote.  [default: {GALLERY}]")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Search this data instead of a gallery.")
    ] = None,
    among: Annotated[
        Among | None, typer.Option(help="What to find.  [default: the other kind, if there is any]")
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many results.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Find the best matches of a text or an image."""
    if bool(text and text.strip()) == (image is not None):
        raise FedTasteError("Give one query: --text or --image.")
    if gallery and data:
        raise FedTasteError("Search a --gallery or --data, not both.")
    from fedtaste.clip.gallery import default_among, embed_gallery, named_items, read_gallery
    from fedtaste.data.notices import printable
    from fedtaste.data.tokens import is_cut
    from fedtaste_workbench.display import Display

    display, model = Display(), _load(run, settings)
    query = model.encode_image(image) if image else model.encode_text(text or "")
    if text and is_cut(text):
        display.say(["The query is cut at CLIP's limit of 77 tokens."])
    modality: Modality = "image" if image else "text"
    wanted = None if among is None else _AMONG[among]
    if data:
        items = named_items(_read(data, settings, display))
        wanted = wanted or default_among(modality, items)
        items = {kind: named if kind == wanted else {} for kind, named in items.items()}
        found = embed_gallery(model, items, _cache(settings), display.task)
    else:
        found = read_gallery(gallery or GALLERY, model)
    hits = found.search(modality, query, top, wanted)
    if as_json:
        print(json.dumps([{"score": hit.score, hit.modality: hit.name} for hit in hits], indent=2))
    else:
        for rank, hit in enumerate(hits, 1):
            print(f"{rank:3}  {hit.score:6.3f}  {printable(hit.name)}")


@with_settings(ColumnSettings, also=(*_MODEL, "cache_gb"))
def report(
    settings: Configuration,
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder, finished or not.")],
    data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Pairs for heat maps, t-SNE and example queries."),
    ] = None,
    split: Split = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The page.  [default: RUN/report.html]")
    ] = None,
) -> None:
    """Write one self-contained web page about a run."""
    from fedtaste.report import write_report

    if out and out.suffix.lower() not in (".html", ".htm"):
        raise FedTasteError(f"The report is a web page, so --out should end in .html, not {out}.")
    views = None
    if data:
        if not (_is_simulation(run) or out):
            raise FedTasteError(
                "With --data the report shows samples, and the one in an aggregator's folder must "
                "hold none. Name another file with --out."
            )
        from fedtaste.clip.evaluation import choose_split
        from fedtaste_workbench.data_views import data_views
        from fedtaste_workbench.display import Display

        display, model = Display(), _load(run, settings)
        rows, samples = choose_split(_read(data, settings, display), split)
        views = data_views(model, samples, rows, _cache(settings), display.task)
    print(write_report(run, out, views))


def _is_simulation(run: Path) -> bool:
    from fedtaste.run_folder import open_database, read_facts

    with open_database(run) as database:
        return bool(read_facts(database).get("source"))


def _load(run: Path, settings: Configuration) -> "Model":
    from fedtaste.clip.model import load

    return load(run, weights=settings.weights, device=settings.device)


def _cache(settings: Configuration) -> "ActivationCache":
    from fedtaste.clip.cache import ActivationCache

    return ActivationCache(settings.cache_dir, settings.cache_gb)


def _read(path: Path, settings: Configuration, display: "Display") -> list[Sample]:
    from fedtaste.data.reading import Columns, read_dataset

    dataset = read_dataset(path, Columns.of(settings), cache_dir=settings.cache_dir)
    display.say(dataset.summary_lines())
    return dataset.samples
