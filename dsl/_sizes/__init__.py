"""Size expressions, spaces of sizes and the solver. Nothing here knows of tensors."""
