"""Lowering of every sum of products to the kernels of `_kernels/vector/convolution.pyx`.

They all take the form of a `Layer`. `packing` lays out its weights, `output_stage` its
numbers, `schedule` divides its work, and `emit` puts those together as a call.
"""
