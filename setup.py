"""Builds the kernels. The package's metadata is in pyproject.toml.

QUANTREF_BUILD_ISAS   instruction sets to build, with commas (default: all that the compiler has)
QUANTREF_BUILD_FLAGS  more options for the compiler and linker, which win over the usual ones
QUANTREF_NO_OPENMP    set it to build without threads
"""

import os
import platform
import tempfile
from pathlib import Path

import numpy
from Cython import Tempita
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

KERNELS = Path("quantref/_kernels")
GENERATED = Path("build/generated")

AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [f"-mavx512{extension}" for extension in ("f", "bw", "dq", "vl", "vnni", "vbmi")]
ARM = {"neon": ["-march=armv8.2-a+dotprod"]}
INSTRUCTION_SETS = {
    "x86_64": {"avx2": AVX2, "avxvnni": [*AVX2, "-mavxvnni"], "avx512": [*AVX2, *AVX512]},
    "aarch64": ARM,
    "arm64": ARM,
}
# Contraction would change float requantization; wrapping defines accumulator overflow.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing", "-fno-math-errno"]
FLAGS += ["-fno-trapping-math"]
MORE_FLAGS = os.environ.get("QUANTREF_BUILD_FLAGS", "").split()
# Kernels pass constants to inline functions to get a loop for each case.
ALWAYS_INLINE = ("CYTHON_INLINE", "inline __attribute__((always_inline))")
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
}


def generate(name, text):
    """Write a generated source, keeping its date while its text is the same."""
    path = GENERATED / name
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return str(path)


def translate(folder):
    """The C source of each Cython module in a folder, by module name."""
    sources = [str(path) for path in sorted(folder.glob("*.pyx"))]
    modules = cythonize(
        sources,
        build_dir=str(GENERATED),
        include_path=[".", str(GENERATED)],
        compiler_directives=DIRECTIVES,
    )
    return {module.name: module.sources[0] for module in modules}


def extension(name, source, flags=(), macros=(), depends=()):
    return Extension(
        name,
        [source],
        include_dirs=[".", str(KERNELS), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), *macros],
        extra_compile_args=[*FLAGS, *flags, *MORE_FLAGS],
        extra_link_args=[*MORE_FLAGS],
        depends=[*map(str, KERNELS.glob("*.h")), *depends],
    )


def extensions():
    GENERATED.mkdir(parents=True, exist_ok=True)
    for template in KERNELS.rglob("*.tp"):
        generate(template.stem, Tempita.sub(template.read_text()))
    built = [extension(name, source) for name, source in translate(KERNELS).items()]
    instruction_sets = {"portable": [], **INSTRUCTION_SETS.get(platform.machine(), {})}
    wanted = os.environ.get("QUANTREF_BUILD_ISAS", ",".join(instruction_sets)).split(",")
    if not instruction_sets.keys() >= set(wanted):
        raise SystemExit(f"QUANTREF_BUILD_ISAS must choose from: {','.join(instruction_sets)}")
    for name, source in translate(KERNELS / "vector").items():
        stem = name.rpartition(".")[2]
        for isa in wanted:
            # One translation serves every instruction set, under a module name for each.
            text = f'#define PyInit_{stem} PyInit_{stem}_{isa}\n#include "{source}"\n'
            wrapper = generate(f"{stem}_{isa}.c", text)
            macros = [(f"QR_{isa.upper()}", None), ALWAYS_INLINE]
            built.append(
                extension(f"{name}_{isa}", wrapper, instruction_sets[isa], macros, [source])
            )
    return built


class BuildKernels(build_ext):
    """Leaves out OpenMP, and the instruction sets, that this compiler lacks."""

    def build_extensions(self):
        flag_sets = {tuple(each.extra_compile_args) for each in self.extensions}
        usable = {flags for flags in flag_sets if self.compiles("", list(flags))}
        # If nothing compiles, go on so that the compiler says why.
        self.extensions = [
            each
            for each in self.extensions
            if tuple(each.extra_compile_args) in usable or not usable
        ]
        openmp = ["-fopenmp"]
        if not os.environ.get("QUANTREF_NO_OPENMP") and self.compiles("#include <omp.h>", openmp):
            for each in self.extensions:
                if ".vector." not in each.name:
                    each.extra_compile_args += openmp
                    each.extra_link_args += openmp
        self.parallel = self.parallel or os.cpu_count()
        super().build_extensions()

    def compiles(self, prelude, flags):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(f"{prelude}\nint main(void) {{ return 0; }}\n")
            try:
                objects = self.compiler.compile([str(source)], folder, extra_postargs=flags)
                self.compiler.link_executable(objects, "probe", folder, extra_postargs=flags)
            except (CompileError, LinkError):
                return False
        return True


setup(
    packages=[*find_packages(include=["quantref*"]), "quantref._cl"],
    package_dir={"quantref._cl": "opencl"},
    ext_modules=extensions(),
    cmdclass={"build_ext": BuildKernels},
)
