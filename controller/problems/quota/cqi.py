"""What a block carries at each CQI."""

from typing import Final

# Bits a symbol for CQI 1 to 15 (3GPP TS 38.214, table 5.2.2.1-2). The controller corrects its error by measurement.
_BITS = (0.15, 0.23, 0.38, 0.60, 0.88, 1.18, 1.48, 1.91, 2.41, 2.73, 3.32, 3.90, 4.52, 5.12, 5.55)
# By CQI from 0, as a share of what the best channel carries.
EFFICIENCIES: Final[list[float]] = [bits / _BITS[-1] for bits in (_BITS[0], *_BITS)]


def efficiency(cqi: float) -> float:
    whole = min(int(cqi), 14)
    return EFFICIENCIES[whole] + (EFFICIENCIES[whole + 1] - EFFICIENCIES[whole]) * min(cqi - whole, 1.0)
