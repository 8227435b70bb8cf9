"""Real commands as real processes, on loopback, ended when the test is over."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

BIN = Path(sys.executable).parent
TOY = [sys.executable, str(Path(__file__).with_name("toy.py"))]
TOY_COMMANDS = {"fedtaste-aggregator": [*TOY, "aggregator"], "fedtaste-node": [*TOY, "node"]}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=90):
    give_up = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
    return value


def finished_rounds(run):
    """The records in a run folder's rounds.jsonl so far, the set-up's included."""
    path = Path(run) / "rounds.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


class Process(subprocess.Popen):
    log: Path

    @property
    def output(self):
        return self.log.read_text()

    def await_output(self, text, timeout=90):
        wait_until(lambda: text in self.output or self.poll() is not None, timeout)
        assert text in self.output, self.output

    def succeeds(self, timeout=240):
        assert self.wait(timeout) == 0, self.output
        return self.output

    def fails(self, timeout=240):
        """The one line of the error message."""
        assert self.wait(timeout) not in (0, None), self.output
        assert "Traceback" not in self.output, self.output
        (message,) = [line for line in self.output.splitlines() if line.startswith("Error")]
        return message


class Shell:
    """Runs commands in one folder, as a user whose local invitation is in that folder too."""

    def __init__(self, folder, toy=False):
        self.folder, self.toy, self.started = Path(folder), toy, []
        self.env = {**os.environ, "XDG_STATE_HOME": str(self.folder / "state")}
        self.env["OMP_NUM_THREADS"] = "1"

    def start(self, command, *arguments, **options):
        program = TOY_COMMANDS[command] if self.toy else [BIN / command]
        log = self.folder / f"{len(self.started):03}-{Path(command).name}.log"
        with log.open("w") as file:
            process = Process(
                [*program, *map(str, arguments)],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                **options,
            )
        process.log = log
        self.started.append(process)
        return process

    def run(self, command, *arguments):
        return self.start(command, *arguments).succeeds()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.started:
            process.kill()
            process.wait()
