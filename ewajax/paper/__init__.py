"""The results of Guo's paper, recomputed through the public API."""
