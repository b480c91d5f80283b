"""The commands of `python -m rocm_fa`.

A command's own process loads neither PyTorch nor native code. What may crash or hang is in the
`gpu` package, and runs in a child.
"""
