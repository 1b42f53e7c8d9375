"""What makes the models fast on a processor. `accelerate` applies it, and changes no result beyond rounding."""
