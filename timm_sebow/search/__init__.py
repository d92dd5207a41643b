"""From a trained supernet's statistics to a topology."""
