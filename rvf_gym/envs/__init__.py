"""The environments. `rvf_gym` exports each class by its name."""
