"""`sebow benchmark`: figures as ratios within one run, because absolute times say more about the machine."""
