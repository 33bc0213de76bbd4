"""Freed memory goes back to the system."""

import platform
import subprocess
import sys

import pytest

# The first read raises the size up to which glibc keeps what is freed.
READS_IN_A_THREAD = """
import threading, psutil
from threadline.system import allocator

def read():
    for _ in range(2):
        b"x" * 20_000_000

allocator.use_one_arena()
before = psutil.Process().memory_info().rss
(thread := threading.Thread(target=read)).start()
thread.join()
allocator.trim()
print(psutil.Process().memory_info().rss - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps it")
def test_what_a_thread_has_freed_goes_back():
    assert int(subprocess.check_output([sys.executable, "-c", READS_IN_A_THREAD])) < 5_000_000
