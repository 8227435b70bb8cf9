import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtaste.errors import Rejected
from fedtaste.wire import framing, tensors
from fedtaste.wire.framing import CHUNK_BYTES, Assembler, bytes_by_kind, to_frames
from fedtaste.wire.parcels import Received, Sent, digests, without
from fedtaste.wire.v1.federation_pb2 import AggregatorMessage, Chunk, Done, Parcel, Task
from fedtaste.wire.v1.retrieval_pb2 import RetrievalParcel


@given(st.integers(0, 3), st.integers(-12, 12))
def test_messages_around_the_chunk_size_arrive_whole(chunks, offset):
    message = AggregatorMessage(done=Done(model=b"m" * abs(chunks * CHUNK_BYTES + offset)))
    frames, assembler = to_frames(message), Assembler(AggregatorMessage)
    assert max(map(len, frames)) <= framing.MAX_FRAME_BYTES
    for _ in range(2):
        *early, last = [assembler.add(frame) for frame in frames]
        assert not any(early)
        assert last == (message, sum(map(len, frames)))


@pytest.mark.parametrize(
    "chunk",
    [Chunk(data=b"x", total_bytes=2 * CHUNK_BYTES), Chunk(data=b"xx", total_bytes=1)],
    ids=["drip", "overrun"],
)
def test_chunks_must_fit_their_message(chunk):
    with pytest.raises(Rejected, match="does not fit"):
        Assembler(AggregatorMessage).add(AggregatorMessage(chunk=chunk).SerializeToString())


def test_every_byte_has_one_kind():
    prompts = tensors.encode([0.0] * 100)
    parcel = Parcel(retrieval=RetrievalParcel(image_prompts=prompts, text_prompts=prompts))
    message = AggregatorMessage(task=Task(round=1, phase="train", parcel=parcel))
    size = message.ByteSize()
    # 400 bytes of data after 3 of tag and length; 3 for the shape, and 2 for the encoding.
    both = {"image_prompts": 408, "text_prompts": 408}
    assert bytes_by_kind(message, size) == {**both, "control": size - 816}
    # Alone, it also has four nested tags and lengths. The round takes 2 bytes, and the phase 7.
    message.task.parcel.retrieval.ClearField("text_prompts")
    assert bytes_by_kind(message, message.ByteSize()) == {"image_prompts": 420, "control": 9}


@given(st.lists(st.dictionaries(st.sampled_from(["image_prompts", "text_prompts"]), st.booleans())))
def test_a_field_is_sent_only_when_it_changes_and_always_arrives(history):
    sent, received, last = Sent(), Received(), {}
    for values in history:
        parcel = RetrievalParcel(
            **{name: tensors.encode([value]) for name, value in values.items()}
        )
        unchanged = sent.unchanged(digests(parcel))
        on_the_wire = RetrievalParcel(**without(parcel, unchanged))
        assert set(unchanged) == {name for name in values if last.get(name) == values[name]}
        assert not any(on_the_wire.HasField(name) for name in unchanged)
        received.restore(on_the_wire, unchanged)
        assert on_the_wire == parcel
        last |= values


def test_a_field_that_was_never_sent_is_refused():
    with pytest.raises(Rejected, match="never sent"):
        Received().restore(RetrievalParcel(), ["image_prompts"])
