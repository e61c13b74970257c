"""Elementwise steps as expressions of the routines in routines.pxi.tp.

`reals` and `codes` translate steps to terms, with the conversions of `storage`; `chain` emits them.
"""
