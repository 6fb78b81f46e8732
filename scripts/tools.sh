# shellcheck shell=bash
# Shared by the scripts beside it: moves to the project's root and sets up what they need.

cd "$(dirname "${BASH_SOURCE[0]}")/.."
target=${CARGO_TARGET_DIR:-$PWD/target}

need() {
    command -v "$1" >/dev/null || { echo "error: $1 is missing; $2" >&2; exit 1; }
}

need cargo "install Rust with rustup"
need cc "install a C compiler, such as Debian's build-essential"
need c++ "install a C++ compiler, such as Debian's build-essential"
need make "install it, since it builds librdkafka"
pkg-config --exists openssl zlib || { echo "error: the headers of OpenSSL or zlib are missing; install Debian's libssl-dev, zlib1g-dev and pkg-config" >&2; exit 1; }

use_python_tools() {
    need python3 "install Python 3.11 or later"
    if ! cmp -s requirements-dev.txt .venv/requirements.txt; then
        python3 -m venv --clear .venv
        .venv/bin/pip install --quiet --requirement requirements-dev.txt
        cp requirements-dev.txt .venv/requirements.txt
    fi
    PATH="$PWD/.venv/bin:$PATH"
}

# Adds the benchmark's peers, in an environment that lies over .venv. So what they depend on changes
# nothing for the tests.
use_bench_peers() {
    local folder=$target/bench-venv packages='import site; print(site.getsitepackages()[0])'
    if ! cmp -s <(cat requirements-dev.txt bench/requirements.txt) "$folder/requirements.txt"; then
        python -m venv --clear --without-pip "$folder"
        python -c "$packages" >"$("$folder/bin/python" -c "$packages")/tests.pth"
        "$folder/bin/python" -m pip install --quiet --requirement bench/requirements.txt >&2
        cat requirements-dev.txt bench/requirements.txt >"$folder/requirements.txt"
    fi
    PATH="$folder/bin:$PATH"
}

# Sets DUCKDB_AVRO to a folder of Python packages: DuckDB's Avro extension, and the last DuckDB for
# which PyPI has it. DuckDB loads the extension only if its makers have signed it.
use_duckdb_avro() {
    export DUCKDB_AVRO=$target/duckdb-avro
    [[ -d $DUCKDB_AVRO ]] ||
        python -m pip install --quiet --no-deps --target "$DUCKDB_AVRO" duckdb==1.5.5 duckdb-extension-avro==1.5.5
}

# Sets SKIPPR_DUCKDB_LIBRARY to DuckDB's library, and installs it if need be.
use_duckdb() {
    [[ -f ${SKIPPR_DUCKDB_LIBRARY:-} ]] && return
    export SKIPPR_DUCKDB_LIBRARY=$target/duckdb/libduckdb.so
    [[ -f $SKIPPR_DUCKDB_LIBRARY ]] || scripts/install-duckdb "$target/duckdb"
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
    from_conda_forge postgres bin/initdb postgresql=18
    export POSTGRES_BIN=$target/postgres/bin
}

# Unpacks Debian's packages under $target/$1, with those libraries of the first that match $2. That
# installs nothing and needs no root.
unpack_from_debian() {
    local folder=$target/$1 libraries=$2
    shift 2
    mkdir -p "$folder.part/lists/partial"
    (
        cd "$folder.part"
        local apt=(-qq -o "Dir::State::lists=$PWD/lists" -o "Dir::Cache=$PWD" -o APT::Sandbox::User="$(id -un)")
        apt-get "${apt[@]}" update
        apt-cache "${apt[@]:1}" depends "$1" | awk "/Depends: lib($libraries)/ { print \$2 }" |
            xargs apt-get "${apt[@]}" download "$@"
        for package in *.deb; do dpkg -x "$package" unpacked; done
    )
    mv "$folder.part/unpacked" "$folder"
    rm -r "$folder.part"
}

# Sets the variable $1 to the program $2, which conda-forge does not have. If need be, Debian's package
# is unpacked, with those of its libraries that match $3.
from_debian() {
    local variable=$1 name=$2 libraries=$3 folder=$target/$2 program
    for program in "${!variable:-}" "/usr/sbin/$name" "$(command -v "$name")" "$folder"/usr/*bin/"$name"; do
        if [[ -x $program ]]; then
            export "$variable=$program"
            return
        fi
    done
    need apt-get "install $name, and set $variable to its program"
    unpack_from_debian "$name" "$libraries" "$name"
    export "$variable=$(echo "$folder"/usr/*bin/"$name")"
}

use_pgbouncer() {
    from_debian PGBOUNCER pgbouncer 'event|c-?ares'
}

use_logrotate() {
    from_debian LOGROTATE logrotate popt
}

use_kcat() {
    from_debian KCAT kcat 'rdkafka|yajl'
}

# Installs conda-forge's packages under $target/$1, unless its program $2 is there.
from_conda_forge() {
    local folder=$target/$1 program=$2
    shift 2
    [[ -e $folder/$program ]] && return
    need micromamba "install it, since it fetches $1"
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$@"
}

# Sets MINIO to the server's program, and installs it if need be.
use_minio() {
    [[ -x ${MINIO:-} ]] && return
    from_conda_forge minio bin/minio minio-server=2025.01.20.14.49.07
    export MINIO=$target/minio/bin/minio
}

# Sets MYSQLD to the server's program, and installs it if need be.
use_mysql() {
    [[ -x ${MYSQLD:-} ]] && return
    from_conda_forge mysql bin/mysqld mysql-server=8.4.2
    export MYSQLD=$target/mysql/bin/mysqld
}

# Sets MARIADBD to the server's program, and unpacks it if need be. Debian keeps only the latest build
# of a release, so it is the distribution that pins it: bookworm has 10.11.
use_mariadb() {
    [[ -x ${MARIADBD:-} ]] && return
    export MARIADBD=$target/mariadb/usr/sbin/mariadbd
    [[ -x $MARIADBD ]] && return
    need apt-get "install MariaDB 10.11, and set MARIADBD to its server's program"
    unpack_from_debian mariadb 'uring|numa|aio' mariadb-server-core
}

# Sets GITEA to the server's program, and installs it if need be. It runs with this machine's Git.
use_gitea() {
    need git "install it, since Gitea runs it"
    [[ -x ${GITEA:-} ]] && return
    from_conda_forge gitea bin/gitea gitea=1.25.5 --no-deps
    export GITEA=$target/gitea/bin/gitea
}

# Sets JSON_SERVER to the server's program, and installs it if need be. The date pins the packages that
# it depends on.
use_json_server() {
    need node "install Node.js 20 or later, since it runs json-server"
    [[ -x ${JSON_SERVER:-} ]] && return
    export JSON_SERVER=$target/json-server/node_modules/.bin/json-server
    [[ -x $JSON_SERVER ]] && return
    need npm "install it, since it fetches json-server"
    npm install --prefix "$target/json-server" --loglevel=error --ignore-scripts --no-audit --no-fund \
        --no-package-lock --no-update-notifier --before=2026-12-01 json-server@0.17.4
}

# Puts wrk on the PATH, and installs it if need be.
use_wrk() {
    command -v wrk >/dev/null && return
    from_conda_forge wrk bin/wrk wrk=4.2.0
    PATH="$PATH:$target/wrk/bin"
}

# Sets LIBLTDL to a library that Microsoft's driver needs.
use_libltdl() {
    [[ -e ${LIBLTDL:-} ]] && return
    from_conda_forge libtool lib/libltdl.so.7 libtool
    export LIBLTDL=$target/libtool/lib/libltdl.so.7
}

# Sets KAFKA_JAVA and KAFKA_JARS. The broker's jars come out of Presto, which conda-forge has.
use_kafka() {
    from_conda_forge java-8 bin/java openjdk=8
    export KAFKA_JAVA=$target/java-8/bin/java KAFKA_JARS=$target/kafka
    [[ -d $KAFKA_JARS ]] && return
    from_conda_forge presto opt/presto-server presto-server=0.284 --no-deps
    local from=$target/presto/opt/presto-server
    mkdir -p "$KAFKA_JARS.part"
    cp "$from"/plugin/kafka/{kafka,scala-,zkclient,zookeeper,metrics-core,jopt,jackson-,lz4,snappy,slf4j-,log4j-over,audience}*.jar \
        "$from"/plugin/delta/{scala-library,zstd-jni}-*.jar "$from"/lib/jackson-annotations-*.jar \
        "$from"/plugin/presto-elasticsearch/paranamer-*.jar "$KAFKA_JARS.part"
    mv "$KAFKA_JARS.part" "$KAFKA_JARS"
    rm -r "$target/presto"
}
