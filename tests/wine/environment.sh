# shellcheck shell=bash
ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
WINE_DIR=$(realpath -m "${WINE_DIR:-$ROOT/.cache/wine}")

export WINEPREFIX="$WINE_DIR/prefix" WINEPATH="Z:$WINE_DIR/python;Z:$WINE_DIR/python/Library/bin"
export WINEDEBUG=-all LANG=C.UTF-8 OMP_NUM_THREADS=1
# wine's own ucrtbase lacks crealf, which NumPy 2 needs. The others would open windows.
export WINEDLLOVERRIDES='ucrtbase=n,b;mscoree=;mshtml=;winedbg.exe=d'
# It lacks GetNumaNodeProcessorMaskEx too, which torch's OpenMP would call.
export KMP_AFFINITY=disabled
# Settings for this system's Python would hide what a Windows user meets.
unset PYTHONPATH PYTHONUTF8 PYTHONIOENCODING PYTHONDONTWRITEBYTECODE
