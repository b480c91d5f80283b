"""Utilities that programs take from flash-attn."""
