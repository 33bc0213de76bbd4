import logging
import sys

from threadline.daemon.logs import RedactingFormatter


def test_an_exception_is_logged_by_place_and_kind_without_the_data_that_it_quotes():
    data = "confi" + "dential"
    try:
        int(data)
    except ValueError:
        record = logging.LogRecord("threadline", logging.ERROR, "", 0, "failed", (), sys.exc_info())
    logged = RedactingFormatter().format(record)
    assert "ValueError" in logged and "test_logs.py" in logged
    assert data not in logged
