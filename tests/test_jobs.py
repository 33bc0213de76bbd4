import asyncio

import pytest

from threadline.daemon import jobs


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (ValueError("a message's text"), "ValueError"),
        (ExceptionGroup("", [OSError(24, "Too many open files")]), "Too many open files"),
        (asyncio.CancelledError(), "CancelledError"),
    ],
)
def test_a_failing_job_is_restarted_after_pauses_that_grow(monkeypatch, error, cause):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    async def main():
        supervisor, recovered = jobs.Jobs(), asyncio.Event()

        async def job():
            if len(pauses) < 8:
                raise error
            recovered.set()
            await asyncio.Future()

        supervisor.start("job", job)
        await recovered.wait()
        await supervisor.close()
        return supervisor.failures

    monkeypatch.setattr(asyncio, "sleep", sleep)
    assert asyncio.run(main()) == {"job": jobs.Failure(cause, 8, restarted=True)}
    assert pauses == [1, 2, 4, 8, 16, 32, 60, 60]
