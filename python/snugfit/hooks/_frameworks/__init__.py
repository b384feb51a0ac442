"""One module or folder for each framework's hook. `snugfit/NAME.py` registers it."""
