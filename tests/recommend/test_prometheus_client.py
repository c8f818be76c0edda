import socket
from contextlib import closing

import numpy as np
import pytest

from slotwise.controller.errors import InputError
from slotwise.controller.prometheus import Prometheus, PrometheusError, quoted
from support.prometheus import backfill, serving

START, STEPS = 1_700_000_000, 12_000
NAMES = ["web", 'a"} or up{b="', "back\\slash", "two\nlines", "größe 😀", ".*"]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    seconds = range(START, START + 10 * STEPS, 10)
    backfill(folder, [("level", {"name": name}, seconds, range(STEPS)) for name in NAMES])
    with serving(folder, "--query.max-samples=15000") as url:
        yield url


@pytest.mark.parametrize("query", ['level{name="web"}', "level"])
def test_a_range_beyond_the_servers_limits_of_steps_and_samples_comes_whole(url, query):
    with closing(Prometheus(url)) as server:
        pieces = [piece for piece in server.range(query, START, STEPS, 10) if piece.labels["name"] == "web"]
    assert np.concatenate([piece.values for piece in pieces]).tolist() == list(range(STEPS))


@pytest.mark.parametrize("name", NAMES)
def test_a_quoted_label_value_selects_itself_alone(url, name):
    with closing(Prometheus(url)) as server:
        (found,) = server.instant(f"level{{name={quoted(name)}}}", START + 20)
    assert (found.labels["name"], found.values.tolist()) == (name, [2])


@pytest.mark.parametrize(
    ("path", "query", "message"),
    [
        ("", "level{", "HTTP 400.*parse error"),
        ("", "sum_over_time(level[2d]) + max_over_time(level[2d:1s])", "HTTP 422.*too many samples"),
        ("/graph", "level", "not Prometheus' query API"),
    ],
)
def test_a_refusal_names_its_cause(url, path, query, message):
    with closing(Prometheus(url + path)) as server, pytest.raises(PrometheusError, match=message):
        list(server.range(query, START + 100_000, 100, 10))


def test_errors_show_no_password():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = Prometheus(f"http://me:secret@127.0.0.1:{unused.getsockname()[1]}")
        with closing(server), pytest.raises(PrometheusError, match="can't reach") as unreachable:
            server.instant("up")
    with pytest.raises(InputError, match="must be like") as malformed:
        Prometheus("me:secret@localhost:9090")
    assert "secret" not in f"{unreachable.value} {malformed.value}"
