"""A test double of srsRAN's remote control, on a real WebSocket. Its scheduler runs every millisecond.

It follows remote_server.cpp, du_high_remote_commands.cpp, du_cell_manager.cpp and the scheduler's JSON generator.
"""

import json
import threading
from contextlib import suppress

from websockets import ConnectionClosed
from websockets.sync.server import serve

from support.gnb_scheduler import Cell, Slice


class Gnb:
    def __init__(self, quotas, blocks=52, block_bytes=87, period_seconds=0.1):
        """`quotas` are the configured (min, max) percentages, by the sd of each slice."""
        self.quotas = dict(quotas)
        self.downlink, self.uplink = Cell(blocks, block_bytes, 10**6), Cell(blocks, block_bytes, 10**6)
        self.commands = []
        self.greatest_sum = 0
        self.refusal = ""
        self.subscribers = set()
        self._blocks, self._period_seconds = blocks, period_seconds
        self._periods = 0
        self._server = serve(self._talk, "127.0.0.1", 0, compression=None, max_size=16 * 1024)
        self.table = {"url": f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}", "blocks": blocks}
        self.table |= {"slot_seconds": period_seconds, "link_bps": 8000 * blocks * block_bytes}
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def period(self, before_slot=lambda: None):
        """Runs the slots of one period, and sends its metrics. One quota holds in both directions."""
        for cell in (self.downlink, self.uplink):
            for sd, ratios in self.quotas.items():
                part = cell.slices.setdefault(sd, Slice(0, 0))
                part.least, part.most = (int(ratio / 100 * self._blocks) for ratio in ratios)
            for ue in cell.ues.values():
                ue.reported = 0
        for _ in range(round(1000 * self._period_seconds)):
            before_slot()
            self.downlink.run_slot()
            if self.uplink.ues:
                self.uplink.run_slot()
        self._periods += 1
        ues = []
        for rnti, ue in self.downlink.ues.items():
            ues.append({"rnti": rnti, "dl_bs": ue.backlog, "dl_brate": 8 * ue.reported / self._period_seconds})
            ues[-1] |= {"cqi": round(15 * ue.channel), "bsr": 0, "ul_brate": 0.0}
            if sender := self.uplink.ues.get(rnti):
                ues[-1] |= {"bsr": sender.backlog, "ul_brate": 8 * sender.reported / self._period_seconds}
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
