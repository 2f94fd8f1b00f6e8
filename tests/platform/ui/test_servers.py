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


def test_any_port_is_drawn_again_if_it_is_busy_for_tcp(monkeypatch):
    listen, asked = socket.create_server, []

    def busy_at_first(address):
        asked.append(address[1])
        if len(asked) == 1:
            raise OSError("Address already in use")
        return listen(address)

    monkeypatch.setattr(socket, "create_server", busy_at_first)
    with _reserved(LOOPBACK, 0, 0) as port:
        assert port in asked[1:]
