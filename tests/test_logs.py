import asyncio
import logging
import sys
from contextlib import closing

from threadline.daemon.logs import RedactingFormatter, log_loop_error


def test_an_exception_is_logged_by_place_and_kind_without_the_data_that_it_quotes():
    data = "confi" + "dential"
    try:
        int(data)
    except ValueError:
        record = logging.LogRecord("threadline", logging.ERROR, "", 0, "failed", (), sys.exc_info())
    logged = RedactingFormatter().format(record)
    assert "ValueError" in logged and "test_logs.py" in logged
    assert data not in logged


def test_only_a_childs_unread_input_is_left_out_of_the_loops_errors(caplog):
    with closing(asyncio.new_event_loop()) as loop:
        for error in (BrokenPipeError(), OSError()):
            log_loop_error(loop, {"exception": error, "future": loop.create_future()})
    assert [type(record.exc_info[1]) for record in caplog.records] == [OSError]


def test_the_simulation_leaves_out_a_childs_unread_input_as_the_daemon_does(world, caplog):
    world.loop.create_future().set_exception(BrokenPipeError())
    world.loop.create_future().set_exception(OSError())
    world.errors_expected = True
    assert [type(record.exc_info[1]) for record in caplog.records] == [OSError]
