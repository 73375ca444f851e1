#!/usr/bin/env bash
# Sets up Windows Python with torch 2.6 under wine, in $WINE_DIR (3 GB). What is there already is kept.
set -euo pipefail
source "$(dirname "$0")/environment.sh"
mkdir -p "$WINE_DIR"

install_wheels() {
    "${PYTHON:-python3}" -m pip install --quiet --no-compile --no-warn-conflicts --target "$WINE_DIR/$1" \
        --platform win_amd64 --python-version 3.12 --only-binary=:all: "${@:2}"
}

command -v wine >/dev/null || { apt-get update -qq && apt-get install -y -qq --no-install-recommends wine wine64 binutils; }

if [ ! -e "$WINE_DIR/python.ready" ]; then
    micromamba create --quiet --yes --root-prefix "$WINE_DIR/mamba" --prefix "$WINE_DIR/python" \
        -c conda-forge --platform win-64 python=3.12
    # wine 8 lacks propsys.VariantToString, and the `platform` module can do without WMI.
    rm "$WINE_DIR/python/DLLs/_wmi.pyd"
    # It lacks bcryptprimitives.dll too, from which wheels written in Rust import one function.
    printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$WINE_DIR/exports.def"
    ld -m i386pep --shared -e 0 -o "$WINE_DIR/python/bcryptprimitives.dll" "$WINE_DIR/exports.def"
    # Debian's wine calls itself Windows 7 unless told otherwise.
    { wineboot --init && wine winecfg -v win10; } </dev/null >/dev/null 2>&1
    touch "$WINE_DIR/python.ready"
fi

dependencies=$("${PYTHON:-python3}" -c "
import sys, tomllib
with open(sys.argv[1], 'rb') as file:
    print(*(name for name in tomllib.load(file)['project']['dependencies'] if not name.startswith('torch')), sep='\n')
" "$ROOT/pyproject.toml")
if ! cmp --silent - "$WINE_DIR/dependencies.ready" <<<"$dependencies"; then
    rm -rf "$WINE_DIR/site-packages"
    # pip reads markers for this system, so it would add CUDA's Linux wheels to torch, and leave out colorama.
    install_wheels site-packages -r /dev/stdin sympy networkx setuptools colorama pytest hypothesis <<<"$dependencies"
    install_wheels site-packages --no-deps torch==2.6.0
    echo "$dependencies" >"$WINE_DIR/dependencies.ready"
fi

# For the recipes' entry points. The code comes from the checkout.
rm -rf "$WINE_DIR/project"
install_wheels project --no-deps "$ROOT"
rm -r "$WINE_DIR/project/dalsegno"

cat >"$WINE_DIR/python/Lib/site-packages/dalsegno.pth" <<END
Z:$ROOT/src
Z:$WINE_DIR/site-packages
Z:$WINE_DIR/project
# wine 8 lacks PssCaptureSnapshot, which is behind os.getppid. DataLoader workers call that.
import os; os.getppid = lambda: __import__("psutil").Process().ppid()
# It lacks CopyFile2 too, which shutil can do without.
import _winapi; del _winapi.CopyFile2
END
