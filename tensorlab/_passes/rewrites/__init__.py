"""Rewrites that keep what a model computes, and spell it another way."""
