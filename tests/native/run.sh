#!/usr/bin/env bash
# The native runtime's checks that pytest alone can't make. Usage: run.sh PYTHON
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$(realpath --no-symlinks "$(command -v "$1")")

for tool in gcc clang aarch64-linux-gnu-gcc x86_64-w64-mingw32-gcc qemu-aarch64; do
    command -v $tool > /dev/null || {
        echo "$tool is missing. On Debian or Ubuntu:" >&2
        echo "  apt-get install $(cat tests/native/packages.txt)" >&2
        exit 1
    }
done

tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
mkdir "$tmp"/{tests,arm,clang,windows,sanitized}
cp -r spacy_listeners pyproject.toml "$tmp"
cp tests/native/{test_native.py,test_heads.py,twin.c} "$tmp/tests"
cd "$tmp"
c=$tmp/spacy_listeners/native/c
headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
digest=$(LC_ALL=C; cat "$c"/*.[ch] | sha256sum | cut -c 1-64)
flags="-Wall -Wextra -Wshadow -Wvla -Wno-unused-parameter -Wno-missing-field-initializers -Werror"
flags+=" -ffp-contract=fast -I$c -isystem $headers -DPy_LIMITED_API=0x030A0000 -DSOURCE=sha$digest"
sanitize="-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"

# compile FOLDER COMMAND...: all the C, and then the program `twin` from the kernels.
compile() (
    cd "$1" && shift
    printf '%s\n' "$c"/*.c ../tests/twin.c | xargs -P 2 -n 1 "$@" $flags -c
    "$@" twin.o kernel*.o -lm -o twin
    rm twin.o
)

echo "Arm, under qemu"
aarch64-linux-gnu-gcc $flags -O3 -static tests/twin.c "$c"/kernel*.c -lm -o arm/twin
qemu-aarch64 -cpu max arm/twin arm-dotprod

echo "Clang"
compile clang clang -O2
clang/twin

echo "Windows, with mingw-w64"
# This Python's headers, with the sizes of 64-bit Windows in place of its own pyconfig.h.
windows="-DPy_PYCONFIG_H -DMS_WINDOWS -DHAVE_SSIZE_T -DSIZEOF_INT=4 -DSIZEOF_LONG=4"
windows+=" -DSIZEOF_LONG_LONG=8 -DSIZEOF_VOID_P=8 -DSIZEOF_SIZE_T=8 -DSIZEOF_WCHAR_T=2"
compile windows x86_64-w64-mingw32-gcc -O3 -Wa,-muse-unaligned-vector-move $windows
if command -v wine > /dev/null; then
    WINEPREFIX=$tmp/wine WINEDEBUG=-all wine windows/twin.exe
fi

echo "This CPU, under AddressSanitizer and UBSan"
compile sanitized gcc $sanitize -fPIC
sanitized/twin
gcc $sanitize -shared sanitized/*.o -lm -o "$c/../_native.abi3.so"
# Python never frees some of its own memory. `--capture=sys` lets a sanitizer's report through.
LD_PRELOAD=$(gcc -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=. \
    PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "$python" -m pytest -q --capture=sys -k "not torch" tests
