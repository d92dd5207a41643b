"""From features and held-out answers: probes, calibration, exits, the class tree and novelty."""
