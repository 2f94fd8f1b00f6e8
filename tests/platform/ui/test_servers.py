import socket

import pytest

from fewseg import FewsegError
from fewseg.platform.ui.servers import LOOPBACK, _reserved


def test_a_port_is_taken_before_its_server_listens():
    with _reserved(LOOPBACK, None, 0) as first:
        with _reserved(LOOPBACK, None, first) as second:
            assert second != first
        with pytest.raises(FewsegError, match="Choose another --port"), _reserved(LOOPBACK, first, 0):
            pass
        socket.create_server((LOOPBACK, first)).close()
    with _reserved(LOOPBACK, None, first) as again:
        assert again == first
