#!/usr/bin/env bash
# The native runtime's checks that pytest alone can't make. Usage: run.sh PYTHON
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$(realpath --no-symlinks "$(command -v "$1")")

for tool in gcc aarch64-linux-gnu-gcc qemu-aarch64; do
    command -v $tool > /dev/null || {
        echo "$tool is missing. On Debian or Ubuntu:" >&2
        echo "  apt-get install gcc qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross" >&2
        exit 1
    }
done

tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
mkdir "$tmp/tests"
cp -r spacy_listeners pyproject.toml "$tmp"
cp tests/native/test_native.py tests/native/twin.c "$tmp/tests"
cd "$tmp"
native=spacy_listeners/native
flags="-Wall -Wextra -Wshadow -Wvla -Wno-unused-parameter -Werror -ffp-contract=fast -pthread"
flags+=" -I$native/c"
sanitize="-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"

echo "Arm, under qemu"
aarch64-linux-gnu-gcc $flags -O3 -static tests/twin.c $native/c/{forward,team,kernel_*}.c -lm -o arm
qemu-aarch64 -cpu max ./arm arm-dotprod

echo "This CPU, under AddressSanitizer and UBSan"
headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
printf '%s\n' $native/c/*.c | xargs -P 4 -n 1 gcc $flags $sanitize -fPIC -isystem "$headers" -c
gcc $flags $sanitize tests/twin.c forward.o team.o kernel_*.o -lm -o twin
./twin
rm -f $native/*.so
gcc $flags $sanitize -shared ./*.o -lm -o $native/_native.abi3.so
# Python never frees some of its own memory. `--capture=sys` lets a sanitizer's report through.
LD_PRELOAD=$(gcc -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=. \
    PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "$python" -m pytest -q --capture=sys -k "not torch" tests
