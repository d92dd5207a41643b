"""The steps of fitting a look tree, which `methods/fit.py` takes in order."""
