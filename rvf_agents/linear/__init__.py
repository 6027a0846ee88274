"""Agents whose value functions are linear in features (chapter 7)."""
