"""The threads that send requests."""

import subprocess
import sys

# Ctrl-C and SIGTERM arrive on the main thread, here while it waits for another to start.
INTERRUPTED_START = """
import threading
from streampca.fs.pool import together

start = threading.Thread.start

def start_and_be_interrupted(thread):
    start(thread)
    if threading.current_thread() is threading.main_thread():
        raise KeyboardInterrupt

threading.Thread.start = start_and_be_interrupted
try:
    together(int, int)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_process_that_is_interrupted_as_the_pool_starts_can_exit():
    output = subprocess.check_output([sys.executable, "-c", INTERRUPTED_START], timeout=60)
    assert output.strip() == b"interrupted"
