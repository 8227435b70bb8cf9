import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtaste.data.tokens import MAX_TOKENS, is_cut, tokenize

WORDS = ["a", "Photograph", "immunohistochemistry", "2.5mg/kg", "don't", "café", "&amp;", "山水画"]
WORDS += ["(p<0.05)", "aaaaaaa", "“quoted”", "👩‍🎨", "Привет", "!!!!!", "x_y"]


@pytest.fixture(scope="module")
def tokenizer():
    from open_clip import SimpleTokenizer

    return SimpleTokenizer()


@given(st.lists(st.sampled_from(WORDS) | st.text("abeinrst'.1é", min_size=1), max_size=8))
def test_the_limit_falls_where_open_clip_cuts(tokenizer, words):
    text = " ".join(words)
    room = MAX_TOKENS - len(tokenizer.encode(text))
    assert room < 0 or not is_cut(text + " dog" * room)
    assert is_cut(text + " dog" * (room + 1))


@given(
    st.lists(
        st.sampled_from([*WORDS, " ", "\n", "Ã©", "\x1b[0m", "'\u017f"]) | st.text(), max_size=30
    )
)
def test_the_tokens_are_open_clips(tokenizer, parts):
    expected = tokenizer("".join(parts))[0]
    assert tokenize("".join(parts)) == expected[: expected.argmax() + 1].tolist()


def test_a_word_longer_than_the_context_is_cut_as_open_clip_cuts_it(tokenizer):
    assert tokenize("gattaca" * 1000) == tokenizer("gattaca" * 1000)[0].tolist()


def test_a_mark_spelt_out_does_not_end_the_text():
    tokens = tokenize("a <end_of_text> dog")
    assert tokens.count(tokens[-1]) == 1
    assert tokens[-2] == tokenize("dog")[1]
