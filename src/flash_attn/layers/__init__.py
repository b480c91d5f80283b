"""Layers that models take from flash-attn."""
