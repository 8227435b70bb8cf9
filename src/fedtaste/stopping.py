"""Running a service until it is done or told to stop."""

import asyncio
import os
import signal
import sys
from collections.abc import Coroutine
from typing import Any

from fedtaste.errors import FedTasteError, error_line
from fedtaste.events import log


def run_until_stopped(service: Coroutine[Any, Any, object]) -> None:
    """A signal to stop cancels the service, lets it tidy up, and exits with 128 + its number.

    Exit code 0 is kept for a complete run, so that a supervisor restarts an incomplete one.
    """

    async def supervise() -> object:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(service)
        caught: list[int] = []

        def stop(number: int, _frame: object) -> None:
            if not caught:
                caught.append(number)
                loop.call_soon_threadsafe(task.cancel)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
            signal.signal(signal.SIGHUP, stop)
        try:
            return await task
        except asyncio.CancelledError:
            log("stopped", hint="the same command carries on from the last finished round")
            code = 128 + caught[0]
        except (FedTasteError, OSError) as error:
            print(error_line(error), file=sys.stderr, flush=True)
            code = 1
        # A thread may be in the middle of a long task whose result nobody wants any more.
        os._exit(code)

    asyncio.run(supervise())
