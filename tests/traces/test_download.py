"""`slotwise data`, against a server on loopback."""

import hashlib
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from slotwise.controller.errors import InputError
from slotwise.simulator.traces import download as module
from slotwise.simulator.traces.download import AZURE_FILE, download

BODY = bytes(range(256)) * 4000
SHA256 = hashlib.sha256(BODY).hexdigest()


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        path = self.path.partition("?")[0]
        self.send_response({"/moved": 302, "/gone": 404}.get(path, 200))
        if path == "/moved":
            self.send_header("Location", "/file")
        if path in ("/file", "/cut", "/stalled"):
            self.send_header("Content-Length", len(BODY))
        self.end_headers()
        self.wfile.write({"/file": BODY, "/unsized": BODY, "/cut": BODY[:1000], "/login": b"<html>"}.get(path, b""))
        if path == "/stalled":
            self.server.over.wait(60)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.asked, server.over, server.url = [], threading.Event(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.over.set()
        server.shutdown()


def watching(on_advance=lambda done, total: None):
    @contextmanager
    def progress(total):
        yield lambda done: on_advance(done, total)

    return progress


def test_the_command_follows_a_redirect_prints_the_path_and_doesnt_fetch_twice(mirror, tmp_path):
    target = tmp_path / "new folder" / AZURE_FILE
    flags = ["--dir", target.parent, "--url", f"{mirror.url}/moved", "--sha256", SHA256.upper()]
    for said in ("Downloaded", "Already there"):
        done = subprocess.run([sys.executable, "-m", "slotwise.cli", "data", *flags], capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, f"{target}\n")
        assert said in done.stderr
    assert target.read_bytes() == BODY
    assert mirror.asked == ["/moved", "/file"]
    assert list(target.parent.iterdir()) == [target]


def test_progress_rises_to_the_total_and_the_name_appears_only_at_the_end(mirror, tmp_path):
    target, seen = tmp_path / "a.zip", []
    download(f"{mirror.url}/file", SHA256, target, watching(lambda *step: seen.append((*step, target.exists()))))
    assert len(seen) > 1
    assert seen == sorted(seen)
    assert seen[-1] == (len(BODY), len(BODY), False)
    assert target.read_bytes() == BODY


@pytest.mark.parametrize(
    ("path", "message"),
    [("/gone", "HTTP 404"), ("/cut", "received 1000"), ("/login", "SHA-256 is"), ("/stalled", "timed out")],
)
def test_a_failed_download_names_the_cause_hides_the_token_and_leaves_nothing(
    mirror, tmp_path, monkeypatch, path, message
):
    if path == "/stalled":
        monkeypatch.setattr(module, "SILENCE_SECONDS", 0.2)
    with pytest.raises(InputError, match=message) as caught:
        download(f"{mirror.url}{path}?token=secret", SHA256, tmp_path / "a.zip", watching())
    assert "secret" not in str(caught.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", ["/file", "/unsized"])
def test_a_download_over_the_limit_is_stopped(mirror, tmp_path, monkeypatch, path):
    monkeypatch.setattr(module, "MAX_DOWNLOAD_BYTES", 1000)
    with pytest.raises(InputError, match="over the limit"):
        download(mirror.url + path, SHA256, tmp_path / "a.zip", watching())
    assert not list(tmp_path.iterdir())


def test_ctrl_c_leaves_nothing(mirror, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        download(f"{mirror.url}/file", SHA256, tmp_path / "a.zip", watching(interrupt))
    assert not list(tmp_path.iterdir())


def test_another_file_of_that_name_is_kept_even_if_it_appears_meanwhile(mirror, tmp_path):
    target = tmp_path / "a.zip"
    for _ in range(2):
        with pytest.raises(InputError, match="left alone"):
            download(f"{mirror.url}/file", SHA256, target, watching(lambda *_: target.write_text("mine")))
        assert target.read_text() == "mine"
    assert mirror.asked == ["/file"]


def test_bad_options_are_refused_before_anything_is_fetched(mirror, tmp_path, saved):
    good, target = f"{mirror.url}/file", tmp_path / "a.zip"
    for url in (saved("x").as_uri(), good.removeprefix("http://"), good.replace("//", "//me:secret@"), f"{good} x"):
        with pytest.raises(InputError, match="--url must be"):
            download(url, SHA256, target, watching())
    with pytest.raises(InputError, match="64 hexadecimal"):
        download(good, "abc", target, watching())
    with pytest.raises(InputError, match="can't write"):
        download(good, SHA256, saved("x") / "a.zip", watching())
    assert not mirror.asked
