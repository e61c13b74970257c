"""Processor detection. It is built without vector flags, so it is safe to import anywhere."""

cdef extern from "cpu.h":
    bint HAS_OPENMP
    bint has_avx2()
    bint has_avxvnni()
    bint has_avx512()
    bint has_neon()


def features():
    """Whether this processor runs each instruction set."""
    return {
        "avx512": has_avx512(),
        "avxvnni": has_avxvnni(),
        "avx2": has_avx2(),
        "neon": has_neon(),
        "portable": True,
    }


def has_openmp():
    return HAS_OPENMP
