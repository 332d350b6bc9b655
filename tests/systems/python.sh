#!/usr/bin/env bash
# Another system's Python, on x86-64 Linux. It imports Ferrule from this checkout.
#   python.sh windows|arm --install [EXTRA]   makes it, with micromamba and uv
#   python.sh windows|arm ARGUMENTS           runs it, under Wine or QEMU
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
system=$1 home=$root/.venv-$1
shift

case $system in
windows)
    conda=win-64 wheels=x86_64-pc-windows-msvc packages=$home/python/Lib/site-packages
    export CONDA_OVERRIDE_WIN=10 WINEPREFIX=$home/wine WINEDEBUG=-all
    # Python brings its own C library. It does without WMI, where Wine 8 would abort.
    export WINEDLLOVERRIDES="mscoree=;mshtml=;winedbg.exe=;wbemprox=;ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b"
    drive=Z: python=(wine "$home/python/python.exe")
    ;;
arm)
    conda=linux-aarch64 wheels=aarch64-manylinux_2_28
    packages=$home/python/lib/python3.12/site-packages
    export CONDA_OVERRIDE_GLIBC=2.36
    python=(qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu "$home/python/bin/python3.12")
    ;;
esac

if [[ ${1:-} != --install ]]; then
    PYTHONPATH=${drive:-}$root/src exec "${python[@]}" "$@"
fi
[[ -d $home/python ]] ||
    micromamba create --quiet --yes --prefix "$home/python" --platform $conda \
        --channel conda-forge python=3.12
"$root/.venv/bin/uv" pip install --quiet --python "$root/.venv/bin/python" --target "$packages" \
    --python-platform $wheels --python-version 3.12 \
    --requirements "$root/pyproject.toml" ${2:+--extra "$2"}
