"""Lowering of every sum of products to the kernels of `_kernels/vector/convolution.pyx`.

`layer` is the one form that they all take, `packing` lays out its weights, `output_stage` its
numbers, `schedule` divides its work, and `emit` puts those together as a call.
"""
