"""From each slice's blocks to each UE's weight.

In EdgeRIC 25.10 a weight is only a ceiling. The gNB picks UEs in its own proportional-fair order until their ceilings
fill the slot, and gives each at most an even part, except the last. So a UE is favoured by lifting its ceiling and
lowering the others', and any ceiling that is not needed for that can only waste blocks.
"""

from collections.abc import Mapping, Sequence

# By RNTI, in blocks.
Blocks = Mapping[int, int]
# The cell counts as not filled below this share of its blocks.
FILLED = 0.95
# Ceilings that waste blocks are lifted for a pause, which grows each time and shrinks while they work.
SHORTEST_PAUSE_SLOTS, LONGEST_PAUSE_SLOTS = 8.0, 10_000.0
PAUSE_GROWTH, PAUSE_DECAY = 16.0, 0.95


class Ceilings:
    def __init__(self, blocks: int, has_deadline: Sequence[bool]) -> None:
        self._blocks, self._has_deadline = blocks, has_deadline
        self._pause_slots, self._paused_slots = SHORTEST_PAUSE_SLOTS, 0
        # The grants in the latest slot that was not filled. A pause holds only while more UEs wait.
        self._grants = 0
        self._wasted = False
        # Slots in which a UE had more than its ceiling.
        self.overstepped = 0
        self._limited: Blocks = {}

    def choose(self, allocation: Sequence[int], needs: Sequence[Blocks], turn: int) -> dict[int, int]:
        """Never 0: the gNB would pick such a UE as if it had no ceiling, and give it nothing."""
        blocks = self._blocks
        ceilings = {rnti: blocks for members in needs for rnti in members}
        wanted = {index: total for index, members in enumerate(needs) if (total := sum(members.values()))}
        self._limited = limited = {}
        self._paused_slots -= bool(self._paused_slots)
        waiting = sum(bool(need) for members in needs for need in members.values())
        if len(wanted) < 2 or (self._paused_slots and waiting > self._grants):
            return ceilings
        # What a slice was given and can't use goes to those that are short.
        usable = {index: min(allocation[index], total) for index, total in wanted.items()}
        more = divide(blocks - sum(usable.values()), {i: total - usable[i] for i, total in wanted.items()}, turn)
        for index in wanted:
            members = {rnti: need for rnti, need in needs[index].items() if need}
            for rnti, share in divide(usable[index] + more[index], members, turn).items():
                if share < members[rnti] and not (self._has_deadline[index] and share >= blocks - waiting):
                    limited[rnti] = max(share, 1)
        return ceilings | limited

    def observe(self, used: Blocks, needs: Blocks) -> None:
        """The blocks that each UE had in the slot, and those that it still needs.

        The PDCCH limits the grants in a slot. With more UEs waiting than that, ceilings can't fill the cell.
        """
        limited = self._limited
        if not limited:
            return
        self.overstepped += any(used.get(rnti, 0) > ceiling for rnti, ceiling in limited.items())
        passed_over = any(need and not used[rnti] for rnti, need in needs.items())
        # A UE with no ceiling that was served and needs more has had all that the gNB had to give, as beside an SSB.
        exhausted = any(need and used[rnti] and rnti not in limited for rnti, need in needs.items())
        wasted = passed_over and not exhausted and 0 < sum(used.values()) < FILLED * self._blocks
        # Broadcasts take the PDCCH in single slots, so one alone says nothing.
        if wasted and self._wasted:
            self._grants, self._paused_slots = sum(map(bool, used.values())), round(self._pause_slots)
            self._pause_slots = min(PAUSE_GROWTH * self._pause_slots, LONGEST_PAUSE_SLOTS)
        else:
            self._pause_slots = max(PAUSE_DECAY * self._pause_slots, SHORTEST_PAUSE_SLOTS)
        self._wasted = wasted


def divide(blocks: int, needs: Blocks, turn: int) -> dict[int, int]:
    """Blocks among UEs or slices: max-min fair up to their needs, then evenly. Ties go round with `turn`."""
    if len(needs) < 2:
        return dict.fromkeys(needs, blocks)
    order = list(needs)
    order = order[turn % len(order) :] + order[: turn % len(order)]
    if len(order) <= blocks:
        order.sort(key=needs.__getitem__)
    shares = {}
    for left, rnti in zip(range(len(order), 0, -1), order):
        shares[rnti] = min(needs[rnti], -(-blocks // left))
        blocks -= shares[rnti]
    each, odd = divmod(blocks, len(order))
    return {rnti: shares[rnti] + each + (place < odd) for place, rnti in enumerate(order)}
