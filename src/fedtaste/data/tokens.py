"""CLIP's tokenizer. open_clip's gives the same tokens, but takes seconds to import."""

import gzip
import html
import importlib.util
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain, islice, pairwise
from pathlib import Path

import regex

CONTEXT = 77
MAX_TOKENS = CONTEXT - 2
"""What the start and end marks leave for the text."""
_START, _END = 49_406, 49_407
_NO_MERGE = _MERGES = 48_894
_LONGEST_TOKEN = 32
_PIECES = regex.compile(r"(?i)'(?:s|t|re|ve|m|ll|d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+")

# The vocabulary spells each byte as a visible character.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_SPELLING = {byte: 256 + i for i, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))}


def tokenize(text: str, context: int = CONTEXT) -> list[int]:
    """At most `context` tokens, the marks included. A mark spelt out in the text stays text."""
    return [_START, *islice(_tokens(text), context - 2), _END]


def is_cut(text: str) -> bool:
    """Whether the text has more tokens than CLIP reads."""
    if len(text) - text.count(" ") <= MAX_TOKENS and text.isascii():
        return False  # a token has at least one byte
    if len(text.split(maxsplit=MAX_TOKENS)) > MAX_TOKENS:
        return True
    return len(tokenize(text, CONTEXT + 1)) > CONTEXT


def open_clip_folder() -> Path:
    """Where open_clip is installed, found without importing it."""
    package = importlib.util.find_spec("open_clip")
    assert package and package.origin, "open_clip is a dependency"
    return Path(package.origin).parent


def _tokens(text: str) -> Iterator[int]:
    if not (text.isascii() and text.isprintable()) or "&" in text:
        import ftfy

        text = html.unescape(html.unescape(ftfy.fix_text(text)))
    return chain.from_iterable(map(_word_tokens, text.lower().split()))


@lru_cache(maxsize=1 << 18)
def _word_tokens(word: str) -> tuple[int, ...]:
    read = word[: 2 * CONTEXT * _LONGEST_TOKEN]  # merging takes quadratic time
    return tuple(chain.from_iterable(map(_piece_tokens, _PIECES.findall(read))))


def _piece_tokens(piece: str) -> list[int]:
    """Byte-pair encoding: join the neighbours that rank first until none are in the vocabulary."""
    merges, numbers = _vocabulary()
    symbols = list(piece.encode().decode("latin-1").translate(_SPELLING))
    symbols[-1] += "</w>"
    ranks = [merges.get(pair, _NO_MERGE) for pair in pairwise(symbols)]
    while (best := min(ranks, default=_NO_MERGE)) < _NO_MERGE:
        at = ranks.index(best)
        symbols[at : at + 2] = [symbols[at] + symbols[at + 1]]
        left = max(at - 1, 0)
        ranks[left : at + 2] = [merges.get(p, _NO_MERGE) for p in pairwise(symbols[left : at + 2])]
    return [numbers[symbol] for symbol in symbols]


@cache
def _vocabulary() -> tuple[dict[tuple[str, ...], int], dict[str, int]]:
    """The rank of each pair that merges, and the number of each symbol."""
    file = open_clip_folder() / "bpe_simple_vocab_16e6.txt.gz"
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        merges = [tuple(line.split()) for line in islice(lines, 1, _MERGES + 1)]
    letters = list(map(chr, [*_VISIBLE, *_SPELLING.values()]))
    symbols = [*letters, *(letter + "</w>" for letter in letters), *map("".join, merges)]
    return {pair: i for i, pair in enumerate(merges)}, {s: i for i, s in enumerate(symbols)}
