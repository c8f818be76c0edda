"""From each slice's blocks to each UE's weight.

In EdgeRIC 25.10 a weight is only a ceiling. The gNB picks UEs in its own proportional-fair order until their ceilings
fill the slot, and gives each at most an even part, except the last. So a UE is favoured by lifting its ceiling and
lowering the others', and any ceiling that is not needed for that can only waste blocks.
"""

from collections.abc import Mapping, Sequence

# By RNTI, in blocks.
Blocks = Mapping[int, int]
# Ceilings that were raised to fill the cell come down by this factor in each slot.
STRETCH_DECAY = 0.98
# The cell counts as not filled below this share of its blocks.
FILLED = 0.9


class Ceilings:
    def __init__(self, blocks: int, has_deadline: Sequence[bool]) -> None:
        self._blocks, self._has_deadline = blocks, has_deadline
        # The PDCCH limits the grants in a slot. With more UEs than that, their shares can't fill the cell.
        self._stretch = 1.0
        self._limited: Blocks = {}

    def choose(self, allocation: Sequence[int], needs: Sequence[Blocks], turn: int) -> dict[int, int]:
        """Never 0: the gNB would pick such a UE as if it had no ceiling, and give it nothing."""
        blocks = self._blocks
        ceilings = {rnti: blocks for members in needs for rnti in members}
        wanted = {index: total for index, members in enumerate(needs) if (total := sum(members.values()))}
        self._limited = limited = {}
        if len(wanted) < 2:
            return ceilings
        # What a slice was given and can't use goes to those that are short.
        usable = {index: min(allocation[index], total) for index, total in wanted.items()}
        more = divide(blocks - sum(usable.values()), {i: total - usable[i] for i, total in wanted.items()}, turn)
        waiting = sum(bool(need) for members in needs for need in members.values())
        for index in wanted:
            members = {rnti: need for rnti, need in needs[index].items() if need}
            for rnti, share in divide(usable[index] + more[index], members, turn).items():
                if share < members[rnti] and not (self._has_deadline[index] and share >= blocks - waiting):
                    limited[rnti] = min(round(max(share, 1) * self._stretch), blocks)
        return ceilings | limited

    def observe(self, used: Blocks, needs: Blocks) -> None:
        """The blocks that each UE had in the slot, and those that it still needs."""
        limited = self._limited
        if not limited:
            return
        passed_over = any(need and not used[rnti] for rnti, need in needs.items())
        # A UE with no ceiling that was served and needs more has had all that the gNB had to give, as beside an SSB.
        exhausted = any(need and used[rnti] and rnti not in limited for rnti, need in needs.items())
        if passed_over and not exhausted and 0 < sum(used.values()) < FILLED * self._blocks:
            self._stretch = min(2 * self._stretch, self._blocks)
        else:
            self._stretch = max(STRETCH_DECAY * self._stretch, 1.0)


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
