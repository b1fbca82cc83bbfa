"""Builds the native runtime. All else about the package is in setup.cfg."""

import hashlib
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FILES = sorted(Path("spacy_listeners/native/c").glob("*.[ch]"))
DIGEST = hashlib.sha256(b"".join(file.read_bytes() for file in FILES)).hexdigest()
FLAGS = ["-O3", "-g0", "-ffp-contract=fast", "-fvisibility=hidden"]
ON_WINDOWS = sys.platform == "win32"

native = Extension(
    "spacy_listeners.native._native",
    sources=[file.as_posix() for file in FILES if file.suffix == ".c"],
    depends=[file.as_posix() for file in FILES],
    define_macros=[("Py_LIMITED_API", "0x030A0000"), ("SOURCE", f"sha{DIGEST}")],
    # On Windows, GCC doesn't align the stack for AVX's vectors.
    extra_compile_args=FLAGS + ["-Wa,-muse-unaligned-vector-move"] * ON_WINDOWS,
    extra_link_args=["-static-libgcc"] * ON_WINDOWS,
    libraries=["m"],
    py_limited_api=True,
)


class BuildOnWindows(build_ext):
    """Windows always has torch, so there the package also installs without the native runtime."""

    def run(self) -> None:
        self.compiler = "mingw32"  # MSVC lacks the notation for vectors that GCC and Clang share.
        try:
            super().run()
        except Exception as error:  # `Extension(optional=True)` doesn't cover a missing compiler.
            self.warn(f"The native runtime was not built: {error}")
            self.extensions = []


setup(
    ext_modules=[native],
    cmdclass={"build_ext": BuildOnWindows} if ON_WINDOWS else {},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
