"""Weights as immutable values, their stored form, and the rules that make new ones."""
