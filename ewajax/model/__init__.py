"""Who plays what with whom, and the rule by which they learn."""
