"""What the tests of `tests/pods` and `tests/karmada` stand on. CONTRIBUTING.md says how to run them."""
