# shellcheck shell=bash
# Set-up shared by the scripts: installing packages and building out of tree. Source it.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
jobs=${JOBS:-$(getconf _NPROCESSORS_ONLN)}

# Debian's and Ubuntu's names for what the library with its tools, and the example trainer, need.
# shellcheck disable=SC2034
library_packages=(gcc libc6-dev make autoconf automake libtool pkg-config openmpi-bin
    libopenmpi-dev libhwloc-dev libxxhash-dev uthash-dev libjansson-dev)
# shellcheck disable=SC2034
trainer_packages=(zlib1g-dev libopenblas-dev dataset-fashion-mnist iproute2)

say() {
    echo "==> $*" >&2
}

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Prints the comment that opens the running script.
usage() {
    sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0"
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output status=0
    output=$("$@" 2>&1) || status=$?
    ((status == 0)) || tail -n 60 <<<"$output" >&2
    return "$status"
}

# install_packages PACKAGE...: installs those that are missing. Where it cannot, it lists them and
# goes on, since they may have come from elsewhere; configure names whatever is really absent.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        say "This is not Debian or Ubuntu. Install your system's equivalents of: $*"
        return
    fi
    local package missing=() as_root=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if [[ $(id -u) != 0 ]]; then
        if ! command -v sudo >/dev/null || ! { sudo -n true 2>/dev/null || sudo -v; }; then
            say "Cannot become root. Have these installed: apt-get install ${missing[*]}"
            return
        fi
        as_root=(sudo)
    fi
    say "Installing ${missing[*]}"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -y
        -o DPkg::Lock::Timeout=300)
    quietly "${apt[@]}" update || say "Going on with the package lists at hand"
    quietly "${apt[@]}" install --no-install-recommends "${missing[@]}" ||
        die "cannot install ${missing[*]}"
}

# configure_tree FOLDER [CONFIGURE ARGUMENT...]: does nothing if it was last configured so.
configure_tree() {
    local folder=$1
    shift
    if [[ ! -x $top/configure || ! -f $top/Makefile.in ]]; then
        say "Generating configure"
        quietly autoreconf -fi "$top" || die "autoreconf failed"
    fi
    [[ -f $folder/Makefile && $(cat "$folder/arguments" 2>/dev/null) == "$top $*" ]] && return
    say "Configuring in ${folder#"$top"/}"
    mkdir -p "$folder"
    rm -f "$folder/arguments"
    # Objects that were built with other flags must not survive.
    [[ ! -f $folder/Makefile ]] || make -C "$folder" clean >/dev/null 2>&1 || true
    # A relative path keeps working when the folders above have spaces in their names.
    (cd "$folder" && quietly "$(realpath --relative-to=. "$top")/configure" "$@") ||
        die "configure failed; the details are in $folder/config.log"
    echo "$top $*" >"$folder/arguments"
}

# make_tree FOLDER [MAKE ARGUMENT...]
make_tree() {
    local folder=$1
    shift
    say "Building in ${folder#"$top"/}"
    quietly make -s -j"$jobs" -C "$folder" "$@" || die "the build failed"
}

# build_tree FOLDER [CONFIGURE ARGUMENT...]: configures if need be, and builds all but the tests.
build_tree() {
    configure_tree "$@"
    make_tree "$1"
}
