"""Freed memory goes back to the system."""

import platform

import psutil
import pytest

from threadline.system import allocator


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps it")
def test_the_pages_between_blocks_that_are_in_use_go_back():
    blocks = [b"x" * size for _ in range(1000) for size in (50_000, 20_000)]
    del blocks[::2]
    before = psutil.Process().memory_info().rss
    assert allocator.trim()
    assert psutil.Process().memory_info().rss < before - 30_000_000
