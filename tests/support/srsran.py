"""A test double of srsRAN's remote control, on a real WebSocket. It has no radio: a block always carries the same.

It follows remote_server.cpp, du_high_remote_commands.cpp, du_cell_manager.cpp and the scheduler's JSON generator.
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass

from websockets import ConnectionClosed
from websockets.sync.server import serve


@dataclass
class Ue:
    sd: int
    # In blocks' worth.
    arriving: float
    backlog: float = 0.0


class Gnb:
    def __init__(self, quotas, blocks=51, block_bytes=10_000, period_seconds=1.0):
        """`quotas` are the configured (min, max) percentages, by the sd of each slice."""
        self.quotas = dict(quotas)
        self.ues = {}
        self.commands = []
        self.greatest_sum = 0
        self.refusal = ""
        self.subscribers = set()
        self._blocks, self._block_bytes, self._period_seconds = blocks, block_bytes, period_seconds
        self._periods = 0
        self._server = serve(self._talk, "127.0.0.1", 0, compression=None, max_size=16 * 1024)
        self.table = {"url": f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}", "blocks": blocks}
        self.table |= {"slot_seconds": period_seconds, "link_bps": 8 * blocks * block_bytes / period_seconds}
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def period(self):
        """Serves each UE its slice's minimum, then more up to the maximum in the UEs' order; and sends the metrics."""
        free, sent = self._blocks, dict.fromkeys(self.ues, 0)
        for ue in self.ues.values():
            ue.backlog += ue.arriving
        for bound in (0, 1):
            for rnti, ue in self.ues.items():
                limit = int(self.quotas.get(ue.sd, (0, 100))[bound] / 100 * self._blocks)
                more = min(limit - sent[rnti], ue.backlog, free)
                sent[rnti], ue.backlog, free = sent[rnti] + more, ue.backlog - more, free - more
        size, self._periods = self._block_bytes, self._periods + 1
        ues = [
            {
                "rnti": rnti,
                "cqi": 15,
                "dl_bs": int(ue.backlog * size),
                "dl_brate": 8 * size * sent[rnti] / self._period_seconds,
            }
            for rnti, ue in self.ues.items()
        ]
        cell = {"cell_metrics": {"max_latency": 90}} | ({"ue_list": ues} if ues else {})
        self.send(json.dumps({"du": {"du_high": {}}, "timestamp": "another layer's"}))
        self.send(json.dumps({"cells": [cell], "timestamp": f"period {self._periods}"}, indent=2))

    def send(self, text):
        for subscriber in list(self.subscribers):
            with suppress(ConnectionClosed):
                subscriber.send(text)

    def hang_up(self):
        for subscriber in list(self.subscribers):
            self.subscribers.discard(subscriber)
            subscriber.close()

    def _talk(self, socket):
        with suppress(ConnectionClosed):
            for text in socket:
                self.commands.append(text)
                request = json.loads(text)
                error = "This WebSocket server only supports opcode TEXT messages" if isinstance(text, bytes) else ""
                if request["cmd"] == "rrm_policy_ratio_set":
                    error = error or self.refusal or self._set(request["policies"])
                socket.send(
                    json.dumps({"cmd": request["cmd"], "timestamp": "now"} | ({"error": error} if error else {}))
                )
                if request["cmd"] == "metrics_subscribe":
                    self.subscribers.add(socket)
        self.subscribers.discard(socket)

    def _set(self, policies):
        quota = policies.get("min_prb_policy_ratio", 0), policies.get("max_prb_policy_ratio", 100)
        if policies["resourceType"] != "PRB" or not all(type(ratio) is int and 0 <= ratio <= 100 for ratio in quota):
            return "value out of range"
        for member in policies["rRMPolicyMemberList"]:
            # An unknown slice, or a minimum above the maximum, is only logged.
            if (
                (member["plmn"], member["sst"]) == ("00101", 1)
                and member.get("sd") in self.quotas
                and quota[0] <= quota[1]
            ):
                self.quotas[member["sd"]] = quota
        self.greatest_sum = max(self.greatest_sum, sum(least for least, _ in self.quotas.values()))
        return ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        self._server.shutdown()
