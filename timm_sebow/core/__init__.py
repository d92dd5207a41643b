"""What all three methods are built on: the routed protocol, timm's builder, costs, probes and calibration."""
