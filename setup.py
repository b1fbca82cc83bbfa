"""Builds the native int8 runtime. All else about the package is in setup.cfg."""

from glob import glob

from setuptools import Extension, setup

SOURCE = "spacy_listeners/native/c"

native = Extension(
    "spacy_listeners.native._native",
    sources=sorted(glob(f"{SOURCE}/*.c")),
    depends=sorted(glob(f"{SOURCE}/*.h")),
    extra_compile_args=["-O3", "-g0", "-ffp-contract=fast", "-fvisibility=hidden", "-pthread"],
    extra_link_args=["-pthread"],
    libraries=["m"],
    py_limited_api=True,
    optional=True,  # Without a compiler the package still installs, and int8 runs on torch.
)

setup(ext_modules=[native], options={"bdist_wheel": {"py_limited_api": "cp310"}})
