# Debian's packages, for the scripts beside this file.

# Installs those of the named packages that are missing.
need() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

for_compiling=(make gcc libc6-dev)
python3 -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    for_compiling+=(python3-venv python3-dev)

for_testing=(redis-server prometheus prometheus-alertmanager chromium openssl git curl)
command -v node >/dev/null || for_testing+=(nodejs)
