"""What flash-attn writes in Triton. Only the module names are kept: none of this needs it."""
