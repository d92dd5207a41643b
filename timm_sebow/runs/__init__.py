"""A run's folder, its record and its results, whatever its method."""
