# shellcheck shell=bash
# Shared by the scripts beside it: moves to the project's root and sets up what they need.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
target=${CARGO_TARGET_DIR:-$PWD/target}

need() {
    command -v "$1" >/dev/null || { echo "error: $1 is missing; $2" >&2; exit 1; }
}

need cargo "install Rust with rustup"
need cc "install a C compiler, such as Debian's build-essential"

use_python_tools() {
    need python3 "install Python 3.11 or later"
    if ! cmp -s requirements-dev.txt .venv/requirements.txt; then
        python3 -m venv --clear .venv
        .venv/bin/pip install --quiet --requirement requirements-dev.txt
        cp requirements-dev.txt .venv/requirements.txt
    fi
    PATH="$PWD/.venv/bin:$PATH"
}
