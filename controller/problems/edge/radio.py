"""The second paper's radio model: eq. 1 to 4, with Table I as the defaults."""

import math

from pydantic import Field

from slotwise.controller.core.spec import Strict

THERMAL_NOISE_DBM_PER_HZ = -174


class Radio(Strict):
    bandwidth_hz: float = Field(20e6, ge=1, le=1e12)
    noise_figure_db: float = Field(7, ge=0, le=100)
    transmit_power_dbm: float = Field(46, ge=-100, le=200)
    path_loss_db: float = Field(125, ge=0, le=400)
    antenna_gain_dbi: float = Field(5.5, ge=-100, le=100)

    @property
    def snr_db(self) -> float:
        noise_dbm = THERMAL_NOISE_DBM_PER_HZ + 10 * math.log10(self.bandwidth_hz) + self.noise_figure_db
        return self.transmit_power_dbm - self.path_loss_db + self.antenna_gain_dbi - noise_dbm

    @property
    def rate_bps(self) -> float:
        """With all of the bandwidth. Eq. 3 gives decibels, and eq. 4 needs a ratio."""
        return self.bandwidth_hz * math.log2(1 + 10 ** (self.snr_db / 10))
