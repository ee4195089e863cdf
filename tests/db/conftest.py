import logging

import pytest


@pytest.fixture
def debug_messages():
    """Yield the list that receives each message of the `carprice.db` loggers."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("carprice.db")
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    yield messages
    logger.setLevel(logging.NOTSET)
    logger.removeHandler(handler)
