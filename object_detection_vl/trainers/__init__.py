"""The same prompt and reward for TRL, verl and ms-swift. These modules import neither verifiers nor torch."""
