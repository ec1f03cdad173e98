"""Which long-run outcomes are possible, and how they change with the parameters."""
