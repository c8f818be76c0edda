"""A scripted judge behind a real HTTP endpoint: a test double for an OpenAI-compatible server, not a language model.

    with ScriptedJudge() as judge:            # judge.url is for --llm-url
        judge.behaviour = "hang"              # at any time; "good" brings it back
        judge.stop(); judge.start()           # a dead endpoint, then a restart on the same port

It reads only the prompt: the name, the time and the amounts, and in the goal "N% memory headroom", "N GB of memory
free", "for NAME only", "at night only" and "protect NAME first". The same prompt gets the same noise.
"""

import json
import math
import random
import re
import socket
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# What servers do when they can't answer: status, headers and body.
REFUSALS = {
    "unknown-model": (404, {}, {"error": {"message": "model 'mathstral' not found"}}),
    "too-long": (400, {}, {"error": {"message": "the request exceeds the available context size"}}),
    "loading": (503, {}, {"error": {"message": "Loading model"}}),
    "not-a-completion": (200, {}, {"hello": "world"}),
}
# Replies that arrive whole, and are of no use.
CONTENTS = {
    "cut-off": '{"reasoning": "The allocation is',
    "prose": "I would give it a seven.",
    "out-of-range": '{"reasoning": "Superb.", "score": 250}',
    "constant": '{"reasoning": "Looks fine to me.", "score": 80}',
}
# Also: good, inverted, random, hang, rate-limited, bad-key, redirect.


def edge_merit(ratios, memory_headroom):
    """The noise-free score, from 0 to 100, of allocation over need for CPU, memory and bandwidth."""
    misses = [ratio / target - 1 for ratio, target in zip(ratios, (1, 1 + memory_headroom, 1))]
    return 95 * math.exp(-sum(miss if miss > 0 else -2 * miss for miss in misses))


def reserve_merit(ratios, spare_gb, reserve_gb):
    """A fixed reserve of memory, whatever the need: a miss by the whole reserve costs as a 50% miss of CPU does."""
    return edge_merit([ratios[0], 1, ratios[2]], 0) * math.exp(-0.5 * abs(spare_gb / reserve_gb - 1))


def slicing_merit(used, idle, lost, loss_cost):
    return 95 * math.exp(-(loss_cost * lost + 0.5 * idle) / (used + lost + 4))


def is_night(hour):
    return not 6 <= hour < 22


def merit(prompt):
    name = "".join(re.findall(r'^(?:service|slice): "(.*)"$', prompt, re.MULTILINE))
    named = re.search(r"for (\w+) only|[Pp]rotect (\w+) first", prompt)
    in_time = "at night only" not in prompt or is_night(int(re.search(r"time of day: (\d+)", prompt)[1]))
    applies = in_time and (not named or name in named.groups())
    if amounts := re.findall(r"needed ([\d.e+-]+), allocated ([\d.e+-]+)", prompt):
        ratios = [float(allocated) / max(float(needed), 1e-9) for needed, allocated in amounts]
        if applies and (reserve := re.search(r"([\d.]+) GB of memory free", prompt)):
            gap, side = re.search(r"with (\S+) GB (\w+)", prompt).groups()
            return reserve_merit(ratios, float(gap) * (1 if side == "spare" else -1), float(reserve[1]))
        headroom = applies and re.search(r"(\d+)% memory headroom", prompt)
        return edge_merit(ratios, int(headroom[1]) / 100 if headroom else 0)
    loss_cost = (10 if applies else 1) if named else 3
    if shares := re.search(r"needed (\S+), guaranteed ([\d.e+-]+)", prompt):
        excess = max(float(shares[2]) - float(shares[1]), 0) / 100
        return 95 * math.exp(-0.2 * loss_cost * ("SLA was missed" in prompt) - excess)
    found = re.search(r"used (\S+), idle (\S+)\npackets lost: (\S+)\n.*delay: (\S+)", prompt)
    used, idle, lost, late = map(float, found.groups())
    return slicing_merit(used, idle, lost + late, loss_cost)


class ScriptedJudge:
    def __init__(self, behaviour="good", noise=5.0, merit=merit, seed=0):
        self.behaviour = behaviour
        # Behaviours for the next requests, one each, before `behaviour` holds again.
        self.script = deque()
        self.noise, self.merit, self.seed = noise, merit, seed
        self.delay_seconds = 0.0
        self.retry_after_seconds = 1
        # As llama.cpp does: answer under this name, whichever was asked for.
        self.served_model = None
        # As Ollama does: count no more of a prompt than this, and say nothing.
        self.window_tokens = math.inf
        # As Ollama does under a schema: count this much thinking as a part of the prompt.
        self.thinking_tokens = 0
        # Fields that get a 400, and whether its message names them.
        self.rejects, self.names_the_field = (), True
        self.redirect_to = None
        self.calls = self.at_once = self.most_at_once = 0
        # The newest requests, as (headers, body).
        self.requests = deque(maxlen=200)
        self.prompt_hashes = set()
        self.port = 0
        self.lock = threading.Lock()
        self.connections = set()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    def start(self):
        self.stopped = threading.Event()
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.judge = self
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self):
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def answer(self, behaviour, headers, body):
        if behaviour == "rate-limited":
            return 429, {"Retry-After": self.retry_after_seconds}, {"error": {"message": "slow down"}}
        if behaviour in REFUSALS:
            return REFUSALS[behaviour]
        for field in set(self.rejects) & set(body):
            message = f"Unsupported parameter: '{field}'" if self.names_the_field else "Bad request"
            return 400, {}, {"error": {"message": message}}
        if behaviour == "bad-key":
            return 401, {}, {"error": {"message": f"Incorrect key: {headers.get('authorization')}"}}
        if behaviour == "redirect":
            return 307, {"Location": f"{self.redirect_to}/chat/completions"}, {"seen": headers.get("authorization")}
        prompt = body["messages"][-1]["content"]
        content = CONTENTS.get(behaviour)
        if content is None:
            dice, true = random.Random(f"{self.seed}{prompt}"), self.merit(prompt)
            mean = {"good": true, "inverted": 100 - true, "random": dice.uniform(0, 100)}[behaviour]
            score = min(max(round(dice.gauss(mean, self.noise)), 0), 100)
            content = json.dumps({"reasoning": f"By the script this is worth {true:.0f}.", "score": score})
        thinking = self.thinking_tokens * ("response_format" in body)
        reason = "length" if behaviour == "cut-off" else "stop"
        completion = {
            "model": self.served_model or body["model"],
            "choices": [{"index": 0, "finish_reason": reason, "message": {"role": "assistant", "content": content}}],
            "usage": {
                "prompt_tokens": min(len(prompt) // 4 + thinking, self.window_tokens),
                "completion_tokens": len(content) // 4,
            },
        }
        return 200, {}, completion


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """A client that has given up is no error."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def handle(self):
        self.server.judge.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.judge.connections.discard(self.connection)

    def do_POST(self):
        judge = self.server.judge
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        with judge.lock:
            judge.calls += 1
            judge.requests.append((headers, body))
            judge.prompt_hashes.add(hash(body["messages"][-1]["content"]))
            behaviour = judge.script.popleft() if judge.script else judge.behaviour
            judge.at_once += 1
            judge.most_at_once = max(judge.most_at_once, judge.at_once)
        judge.stopped.wait(120 if behaviour == "hang" else judge.delay_seconds)
        with judge.lock:
            judge.at_once -= 1
        if behaviour == "hang":
            self.close_connection = True
            return
        status, extra, reply = judge.answer(behaviour, headers, body)
        data = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **extra}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
