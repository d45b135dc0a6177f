"""How text in any script is cut into tokens, for `data/text.py`."""
