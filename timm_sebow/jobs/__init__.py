"""The jobs behind the commands: they put data, models, training and saving together."""
