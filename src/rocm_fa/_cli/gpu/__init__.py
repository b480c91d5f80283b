"""The commands' work on a GPU. `child.events` runs a module's `work` in a process of its own.

PyTorch often has no kernels for the cards that rocm-fa serves. So data is made and checked on the
CPU, and PyTorch only allocates and copies on the GPU.
"""
