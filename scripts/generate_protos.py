"""Writes the Python modules for protos/, or with --check fails if the committed ones are stale.

Run it through `make protos`, which uses the oldest supported toolchain: generated code needs a
protobuf runtime at least as new as its generator.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / "src/fedtaste/wire/v1"


def generate() -> dict[str, str]:
    sources = sorted((ROOT / "protos").rglob("*.proto"))
    with tempfile.TemporaryDirectory() as out:
        options = [f"-I{ROOT / 'protos'}", f"--python_out={out}", f"--pyi_out={out}"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, *sources], check=True)
        # protoc derives Python's package from the proto's folder; ours lives under wire/.
        return {
            path.name: path.read_text().replace("from fedtaste.v1 ", "from fedtaste.wire.v1 ")
            for path in Path(out).rglob("*_pb2.py*")
        }


if __name__ == "__main__":
    fresh = generate()
    committed = {path.name: path.read_text() for path in TARGET.glob("*_pb2.py*")}
    if "--check" in sys.argv:
        sys.exit(0 if fresh == committed else "The generated code is stale: run `make protos`.")
    for name, text in fresh.items():
        if committed.get(name) != text:
            (TARGET / name).write_text(text)
