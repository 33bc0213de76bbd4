"""A helper for tests of requests that the daemon turns down."""

import pytest

from threadline.core.errors import ThreadlineError


def refusal(request, *arguments, **options):
    """The error that the call raises."""
    with pytest.raises(ThreadlineError) as raised:
        request(*arguments, **options)
    return raised.value
