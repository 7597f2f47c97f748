"""The limit of one BLAS thread holds during every call, and is undone after the last."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy  # noqa: F401  # loads the BLAS library in the child process
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from dynaae_np.threads import limit_blas_threads

TIMEOUT_SECONDS = 30


def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info()}


def test_nested_and_failing_calls_restore_the_limit():
    @limit_blas_threads
    def raise_thread_counts():
        limit_blas_threads(get_thread_counts)()
        raise ValueError(get_thread_counts())

    with threadpool_limits(2):
        expected = get_thread_counts()
        with pytest.raises(ValueError, match=r"\{1\}"):
            raise_thread_counts()
        assert get_thread_counts() == expected


def run_overlapping_calls():
    """Print the thread counts before, during and after two calls that end in starting order."""

    @limit_blas_threads
    def wait_for_release(started, released):
        started.set()
        released.wait(TIMEOUT_SECONDS)
        return get_thread_counts()

    print(get_thread_counts())
    with ThreadPoolExecutor(2) as executor:
        calls = []
        for _ in range(2):
            started = Event()
            released = Event()
            calls.append((executor.submit(wait_for_release, started, released), released))
            started.wait(TIMEOUT_SECONDS)
        for future, released in calls:
            released.set()
            print(future.result())
        print(get_thread_counts())


def test_overlapping_calls_restore_the_limit():
    # A new process, since threadpoolctl ignores other threads while a fixture holds a limit here.
    command = [sys.executable, __file__]
    environment = os.environ | {
        "OPENBLAS_NUM_THREADS": "2",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    output = subprocess.check_output(command, env=environment, text=True)
    initial, first, second, final = output.splitlines()
    assert (first, second, final) == ("{1}", "{1}", initial)


if __name__ == "__main__":
    run_overlapping_calls()
