"""Examples, stored rollouts and the statistics computed from them."""
