"""Operations that programs take from flash-attn."""
