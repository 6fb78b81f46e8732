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

# Sets POSTGRES_BIN to the folder with the server's programs, and installs them if need be.
use_postgres() {
    need openssl "install OpenSSL 3, which makes the test server's certificates"
    local folder
    for folder in "${POSTGRES_BIN:-}" "$(pg_config --bindir 2>/dev/null)" "$target/postgres/bin"; do
        if [[ -x $folder/initdb ]]; then
            export POSTGRES_BIN=$folder
            return
        fi
    done
    need micromamba "install it, or PostgreSQL 14 or later with its pg_config"
    micromamba create --quiet --yes --prefix "$target/postgres" --channel conda-forge postgresql=18
    export POSTGRES_BIN=$target/postgres/bin
}
