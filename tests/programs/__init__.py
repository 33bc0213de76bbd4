"""Tests of single modules against real git, shells and processes. `make test-fast` skips them."""
