"""Passes the library's log on to `logging`."""

import logging
import os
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
    """Whatever a program's callback raises, the callbacks after it must run."""
    try:
        callback()
    except Exception:
        logger.exception("a callback has raised an exception")
