"""Why a model gave its answer."""
