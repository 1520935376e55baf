# Sourced by the project's scripts: installs their tools into a cache folder outside the checkout.
# Everything that it prints goes to standard error.

cache=${MAYFLY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mayfly}

fail() {
    echo "error: $*" >&2
    exit 1
}

# Prints the path of a Python 3.13, the only version that LocalStack 4.14 and our pins are known to work with.
python_3_13() {
    if python3.13 -c 'import ensurepip' 2>/dev/null; then
        command -v python3.13
    elif [ -x "$cache/python/bin/python3.13" ]; then
        echo "$cache/python/bin/python3.13"
    elif command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$cache/python" --override-channels --channel conda-forge \
            python=3.13 >&2 && echo "$cache/python/bin/python3.13"
    elif command -v uv >/dev/null; then
        uv venv --quiet --no-project --python 3.13 "$cache/python" >&2 && echo "$cache/python/bin/python3.13"
    else
        fail "Python 3.13 is needed: put python3.13 (with its venv module), micromamba or uv on your PATH"
    fi
}

# python_environment NAME REQUIREMENTS: makes $cache/NAME hold exactly those packages. Quick if it already does.
python_environment() {
    local environment=$cache/$1 requirements=$2 python
    if cmp -s "$requirements" "$environment/installed.txt" && [ -x "$environment/bin/python" ]; then return; fi
    echo "Installing $1 into $environment" >&2
    mkdir -p "$cache"
    python=$(python_3_13)
    "$python" -m venv --clear "$environment" >&2
    "$environment/bin/pip" install --quiet --disable-pip-version-check --no-compile --requirement "$requirements" >&2
    cp "$requirements" "$environment/installed.txt"
}

# Prints the path of psql.
psql_program() {
    if [ -x "$cache/postgresql/bin/psql" ]; then
        echo "$cache/postgresql/bin/psql"
    elif command -v psql; then
        return
    elif command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$cache/postgresql" --override-channels --channel conda-forge \
            postgresql=17 >&2 && echo "$cache/postgresql/bin/psql"
    elif [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        apt-get update >&2 && apt-get install --yes postgresql-client >&2 && command -v psql
    else
        fail "psql is needed: put it or micromamba on your PATH"
    fi
}

# Prints the path of MinIO's server.
minio_program() {
    if [ -x "$cache/minio/bin/minio" ]; then
        echo "$cache/minio/bin/minio"
    elif command -v minio; then
        return
    elif command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$cache/minio" --override-channels --channel conda-forge \
            minio-server >&2 && echo "$cache/minio/bin/minio"
    else
        fail "MinIO is needed: put minio or micromamba on your PATH"
    fi
}

# Prints the path of Chromium.
chromium_program() {
    if command -v chromium || command -v chromium-browser || command -v google-chrome; then
        return
    elif [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        apt-get update >&2 && apt-get -o DPkg::Lock::Timeout=600 install --yes --no-install-recommends chromium >&2 &&
            command -v chromium
    else
        fail "Chromium is needed: put chromium on your PATH"
    fi
}

# Prints the folder that has Postgres's server and initdb.
postgres_folder() {
    local found
    found=$(find /usr/lib/postgresql "$cache/postgresql" -name initdb 2>/dev/null | tail -n 1) || true
    if [ -n "$found" ]; then
        dirname "$found"
    elif command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$cache/postgresql" --override-channels --channel conda-forge \
            postgresql=17 >&2 && echo "$cache/postgresql/bin"
    else
        fail "Postgres is needed: install Debian's postgresql, or put micromamba on your PATH"
    fi
}

# Prints the path of MariaDB's server. These packages start no service.
mariadb_program() {
    if PATH=$PATH:/usr/sbin command -v mariadbd; then
        return
    elif [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        apt-get update >&2 &&
            apt-get -o DPkg::Lock::Timeout=600 install --yes --no-install-recommends mariadb-server-core mariadb-client-core >&2 &&
            echo /usr/sbin/mariadbd
    else
        fail "MariaDB is needed: put mariadbd and mariadb-install-db on your PATH"
    fi
}
