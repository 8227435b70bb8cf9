"""Which texts CLIP cuts, found without importing open_clip, which takes seconds and needs torch."""

import gzip
import html
import importlib.util
from functools import cache, lru_cache
from itertools import islice, pairwise
from pathlib import Path

import regex

MAX_TOKENS = 75
"""CLIP's context of 77, less the start and end marks."""
_LONGEST_TOKEN = 32
_PIECES = regex.compile(r"'(?:s|t|re|ve|m|ll|d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+")
_NO_MERGE = _MERGES = 48_894

# The vocabulary spells each byte as a visible character.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_SPELLING = {byte: 256 + i for i, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))}


def is_cut(text: str) -> bool:
    """Whether the text has more tokens than CLIP reads."""
    if len(text) - text.count(" ") <= MAX_TOKENS and text.isascii():
        return False  # a token has at least one byte
    words = text.split(maxsplit=MAX_TOKENS)
    return len(words) > MAX_TOKENS or sum(map(_word_tokens, words)) > MAX_TOKENS


@lru_cache(maxsize=1 << 18)
def _word_tokens(word: str) -> int:
    if len(word) > MAX_TOKENS * _LONGEST_TOKEN:
        return MAX_TOKENS + 1
    if not word.isascii() or "&" in word:
        import ftfy

        word = html.unescape(html.unescape(ftfy.fix_text(word)))
    return sum(map(_piece_tokens, _PIECES.findall(word.lower())))


@lru_cache(maxsize=1 << 16)
def _piece_tokens(piece: str) -> int:
    """Byte-pair encoding: join the neighbours that rank first until none are in the vocabulary."""
    merges = _merge_ranks()
    symbols = list(piece.encode().decode("latin-1").translate(_SPELLING))
    symbols[-1] += "</w>"
    ranks = [merges.get(pair, _NO_MERGE) for pair in pairwise(symbols)]
    while (best := min(ranks, default=_NO_MERGE)) < _NO_MERGE:
        at = ranks.index(best)
        symbols[at : at + 2] = [symbols[at] + symbols[at + 1]]
        left = max(at - 1, 0)
        ranks[left : at + 2] = [merges.get(p, _NO_MERGE) for p in pairwise(symbols[left : at + 2])]
    return len(symbols)


@cache
def _merge_ranks() -> dict[tuple[str, ...], int]:
    package = importlib.util.find_spec("open_clip")
    assert package and package.origin, "open_clip is a dependency"
    vocabulary = Path(package.origin).with_name("bpe_simple_vocab_16e6.txt.gz")
    with gzip.open(vocabulary, "rt", encoding="utf-8") as lines:
        return {tuple(line.split()): i for i, line in enumerate(islice(lines, 1, _MERGES + 1))}
