"""Stopwatches, and the ways into Python and the command."""

import os
import subprocess
import sys
import time

import numpy as np


def once(work):
    """Seconds until the result is there. Freeing it is not counted."""
    start = time.perf_counter()
    result = work()
    took = time.perf_counter() - start
    del result
    return took


def in_turns(stopwatches, repeats):
    """The median of each, after a round to warm up. Taking turns lets a busy spell of the machine hit all alike."""
    return np.median([[stopwatch() for stopwatch in stopwatches] for _ in range(repeats + 1)][1:], axis=0)


def seconds(work, repeats):
    return in_turns([lambda: once(work)], repeats)[0]


def python(*arguments, cwd=None, **variables):
    """In a fresh process. It may keep its bytecode, as an installed program does."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    line = [sys.executable, *map(str, arguments)]
    return subprocess.run(line, cwd=cwd, env=environment, check=True, capture_output=True, text=True).stdout


def command(*arguments):
    return python("-m", "deepaction", *arguments)


def python_steps(episode):
    """Each step together with the look that follows it, as a module shows them."""
    episode.propose()
    times = []
    while not episode.end_reason:
        times.append(once(lambda: (episode.step(), episode.propose())))
    return times


def size_of(image):
    return " x ".join(map(str, image.GetSize()))
