"""Passes the library's log on to `logging`."""

import logging
import os
import threading
from collections.abc import Callable

from .. import _core

logger = logging.getLogger("shunt")

_LEVELS = (logging.NOTSET, logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)


def follow_logger() -> None:
    """Has the library write what the logger would show, unless SHUNT_LOG says otherwise."""
    if "SHUNT_LOG" not in os.environ:
        _core.set_log_level(sum(map(logger.isEnabledFor, _LEVELS[1:])))


def flush() -> None:
    while line := _core.take_log():
        level, text, dropped = line
        if dropped:
            logger.warning("%d lines of the log came too fast, and were dropped", dropped)
        logger.log(_LEVELS[level], "%s", text)


def run_callback(callback: Callable[[], object]) -> None:
    """Later callbacks must run whatever this one raises, unless that ends the program."""
    try:
        callback()
    except BaseException as error:
        if not isinstance(error, Exception) and threading.current_thread() is \
                threading.main_thread():
            raise
        logger.exception("a callback has raised an exception")
