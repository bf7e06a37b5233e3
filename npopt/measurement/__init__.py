"""P_D at a true P_FA, with an interval, for any scorer."""
