"""The wire contract: generated messages, the tensor codec, chunking and byte counting."""
