"""Builds the native runtime. All else about the package is in setup.cfg."""

import hashlib
import sys
from pathlib import Path

from setuptools import Extension, setup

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
    # pip hides warnings, so a failed build fails the installation. Windows always has torch.
    optional=ON_WINDOWS,
)
options = {"bdist_wheel": {"py_limited_api": "cp310"}}
if ON_WINDOWS:  # MSVC lacks the notation for vectors that GCC and Clang share.
    options["build_ext"] = {"compiler": "mingw32"}

setup(ext_modules=[native], options=options)
