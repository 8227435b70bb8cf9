import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtaste.data.token_limit import MAX_TOKENS, is_cut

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
