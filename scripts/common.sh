# shellcheck shell=bash
# Set-up that the scripts share. Sourcing it moves to the root of the checkout.
#
# The extension goes into a private copy of each server, never into the system's:
#
#   $STAMPEDE_CACHE/pg15/server/   the copy
#   $STAMPEDE_CACHE/pg15/pgrx/     its PGRX_HOME
#   $STAMPEDE_CACHE/pg15/0.1.0/    the old release, built for the upgrade test
#   $STAMPEDE_CACHE/tools/         cargo-pgrx, unless the right version is on PATH

set -euo pipefail
shopt -s inherit_errexit

readonly supported_majors=(15 16 17 18)
readonly build_packages=(build-essential clang libclang-dev libssl-dev pkg-config)
readonly old_release=0.1.0 old_release_commit=4488efbb62f4fd840eae1f711ab2b46546ac5ccb

# PostgreSQL refuses to run as root, so root's servers run as postgres, which must be able to read them.
umask 022
cache=$(realpath -ms "${STAMPEDE_CACHE:-/var/tmp/pg_stampede-$EUID}")
if [[ -n ${CARGO_TARGET_DIR:-} ]]; then
    CARGO_TARGET_DIR=$(realpath -m "$CARGO_TARGET_DIR")
fi
script=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

step() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# Prints the comment that opens the running script.
usage() { sed -En '1d; /^#/!q; s/^# ?//p' "$script"; }

check_major() {
    [[ " ${supported_majors[*]} " == *" $1 "* ]] ||
        die "\"$1\" is neither an option nor a supported major (${supported_majors[*]}); see --help"
}

apt_get() {
    local sudo=()
    command -v apt-get >/dev/null || die "these scripts need Debian or a system derived from it"
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "sudo is missing; as root, run: apt-get $*"
        sudo=(sudo)
    fi
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300 "$@" >&2
}

need_packages() {
    local package missing=()
    for package; do
        if [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
            missing+=("$package")
        fi
    done
    if ((${#missing[@]})); then
        step "Installing ${missing[*]}"
        apt_get update
        apt_get install -y --no-install-recommends "${missing[@]}"
    fi
}

# need_component <rustup component> <the cargo command that it provides>
need_component() {
    cargo "$2" --version &>/dev/null || rustup component add "$1" || die "install Rust's $1"
}

# All that tests/ needs to be built.
need_compilers() {
    command -v cargo >/dev/null || die "cargo is not on PATH; install Rust first"
    mkdir -p "$cache"
    # Programs run from this folder, and anyone can create it under /var/tmp.
    [[ $(stat -c %u "$cache") == "$EUID" ]] || die "$cache is not yours; set STAMPEDE_CACHE to a folder that is"

    need_packages "${build_packages[@]}"
}

need_toolchain() {
    need_compilers
    need_component rustfmt fmt # pgrx formats the bindings that it generates

    local version
    version=$(sed -n '/^name = "pgrx"$/{n; s/^version = "\(.*\)"$/\1/p}' Cargo.lock)
    PATH=$cache/tools/bin:$PATH
    if [[ $(cargo-pgrx pgrx --version 2>/dev/null) != "cargo-pgrx $version" ]]; then
        step "Building cargo-pgrx $version (a few minutes, once)"
        cargo install --locked --root "$cache/tools" --version "$version" cargo-pgrx
        hash -r
    fi
}

# Prints the supported major that Debian provides here, installed or not. Prints nothing if there is none.
debian_major() {
    local major
    for major in "${supported_majors[@]}"; do
        if [[ -x /usr/lib/postgresql/$major/bin/postgres ]]; then
            echo "$major"
            return
        fi
    done
    [[ -n $(apt-cache pkgnames postgresql-server-dev-) ]] || apt_get update
    for major in "${supported_majors[@]}"; do
        if [[ -n $(apt-cache pkgnames "postgresql-server-dev-$major") ]]; then
            echo "$major"
            return
        fi
    done
}

default_major() {
    local major
    major=$(debian_major)
    echo "${major:-${supported_majors[0]}}"
}

# Prints Debian's packages of the other extensions and the languages that tests/ uses.
extension_packages() {
    printf '%s\n' "postgresql-$1"-{pgaudit,plpgsql-check,postgis-3,postgis-3-scripts,unit} postgresql-{plperl,plpython3}-"$1"
}

# Prints those of them that are installed, with their versions.
installed_extensions() {
    local packages
    mapfile -t packages < <(extension_packages "$1")
    dpkg-query -Wf '${db:Status-Status} ${Package} ${Version}\n' "${packages[@]}" 2>/dev/null | sed -n 's/^installed //p' || true
}

# Whether use_server gives a copy of Debian's server for this major.
uses_debian_server() { [[ -z ${STAMPEDE_SERVER:-} && $1 == "$(debian_major)" ]]; }

# PostgreSQL finds its files relative to its programs, so a copy with the same layout stands alone.
copy_debian_server() {
    local major=$1 server=$2 version contents
    need_packages "postgresql-$major" "postgresql-server-dev-$major"
    version=$("/usr/lib/postgresql/$major/bin/pg_config" --version)
    contents=$(echo "$version" && installed_extensions "$major")
    [[ -f $server/.ready && $(<"$server/.ready") == "$contents" ]] && return

    step "Copying $version to $server"
    rm -rf "$server"
    mkdir -p "$server"
    cp -RL --parents /usr/{lib,share,include}/postgresql/"$major" "$server"
    echo "$contents" >"$server/.ready"
}

create_conda_server() {
    local major=$1 server=$2
    [[ -f $server/.ready && -d $server/conda-meta ]] && return
    command -v micromamba >/dev/null ||
        die "PostgreSQL $major comes from conda-forge: install micromamba and put it on PATH"

    step "Installing PostgreSQL $major from conda-forge in $server"
    rm -rf "$server"
    micromamba create -qy -p "$server" --override-channels -c conda-forge "postgresql=$major" >&2
    # These builds can ask for a header that glibc has since merged into locale.h.
    echo '#include <locale.h>' >"$server/include/server/xlocale.h"
    touch "$server/.ready"
}

# Sets up the private server of a major, and points PG_CONFIG and pgrx at it.
# STAMPEDE_SERVER names one that scripts/test-cassert has built, to use instead.
use_server() {
    local major=$1 server=$cache/pg$1/server
    if [[ -n ${STAMPEDE_SERVER:-} ]]; then
        server=$STAMPEDE_SERVER
        export PG_CONFIG=$server/bin/pg_config
    elif uses_debian_server "$major"; then
        copy_debian_server "$major" "$server"
        export PG_CONFIG=$server/usr/lib/postgresql/$major/bin/pg_config
    else
        create_conda_server "$major" "$server"
        export PG_CONFIG=$server/bin/pg_config
    fi

    if ((EUID == 0)); then
        need_packages postgresql-common sudo # the postgres user, and pgrx's way to become it
        sudo -u postgres test -x "$PG_CONFIG" ||
            die "the postgres user cannot read $cache; set STAMPEDE_CACHE to a folder that it can"
    fi

    # pgrx regenerates its bindings whenever this file is touched: hence one for each major, left alone.
    export PGRX_HOME=${server%/*}/pgrx
    unset PGRX_PG_CONFIG_PATH
    local config=$'[configs]\n'"pg$major = \"$PG_CONFIG\""
    if [[ ! -f $PGRX_HOME/config.toml || $(<"$PGRX_HOME/config.toml") != "$config" ]]; then
        mkdir -p "$PGRX_HOME"
        echo "$config" >"$PGRX_HOME/config.toml"
    fi
}

# install_extension <dev | release>: installs in the server that use_server chose.
# Only the scripts that serve the tests and the soak get test_hooks. The others measure and show what users get.
install_extension() {
    local features=()
    case ${script##*/} in
    test | install-dev | soak) features=(--features test_hooks) ;;
    esac
    step "Building pg_stampede for $("$PG_CONFIG" --version)"
    cargo-pgrx pgrx install --pg-config "$PG_CONFIG" --profile "$1" "${features[@]}" >&2
}

has_commit() { git cat-file -e "$1^{commit}" 2>/dev/null; }

need_old_release_commit() {
    command -v git >/dev/null || need_packages git
    has_commit "$old_release_commit" && return
    if [[ $(git rev-parse --is-shallow-repository) == true && -n $(git remote) ]]; then
        step "Fetching the history, which holds pg_stampede $old_release"
        git fetch --quiet --unshallow "$(git remote | grep -x origin || git remote | head -n 1)" >&2 || true
    fi
    has_commit "$old_release_commit" ||
        die "the upgrade test builds $old_release from commit $old_release_commit, which is not here; use a full git clone"
}

# use_old_release <major>: builds it once for the server that use_server chose, and points STAMPEDE_OLD_RELEASE at it.
use_old_release() {
    local work=$cache/pg$1/$old_release contents target
    export STAMPEDE_OLD_RELEASE=$work/files
    contents="$old_release_commit $("$PG_CONFIG" --version)"
    [[ -f $work/.ready && $(<"$work/.ready") == "$contents" ]] && return

    need_old_release_commit
    step "Building pg_stampede $old_release in $work"
    rm -rf "$work"
    mkdir -p "$work"/{source,files}
    git archive "$old_release_commit" | tar -xm -C "$work/source" --no-same-owner
    # Building in this checkout's target folder reuses the compiled dependencies. Cargo puts no hash in the name of
    # a cdylib, so under its own name the old library would replace the current one and then pass for it.
    sed -i 's/^\[lib\]$/&\nname = "pg_stampede_old_release"/' "$work/source/Cargo.toml"
    target=$(cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
    (
        cd "$work/source"
        CARGO_TARGET_DIR=$target PGRX_BUILD_FLAGS=--locked \
            cargo-pgrx pgrx package --debug --pg-config "$PG_CONFIG" --out-dir "$work/staged" >&2
    )
    find "$work/staged" -type f -exec mv -t "$work/files" {} +
    rm -r "$work"/{source,staged}
    echo "$contents" >"$work/.ready"
}

# Prints apt's source files that name an archive with this package in it.
source_files_for() {
    local list parts archives
    eval "$(apt-config shell list Dir::Etc::SourceList/f parts Dir::Etc::SourceParts/d)"
    archives=$(apt-cache madison "$1" | awk '{ print $5 }')
    [[ -n $archives ]] || return 0
    grep -lsF "$archives" "$list" "$parts"*.{list,sources} || true
}

# fetch_source <package> <folder>: unpacks in <folder>/source.
# It gives apt lists of its own, so that the machine's stay as they are.
fetch_source() {
    local package=$1 work=$2 files file
    need_packages bzip2
    [[ -n $(source_files_for "$package") ]] || apt_get update
    mapfile -t files < <(source_files_for "$package")
    ((${#files[@]})) || die "none of apt's sources has $package"

    mkdir -p "$work"/{sources,lists/partial,source}
    for file in "${files[@]}"; do
        sed -E '/^deb-src\s/d; s/^deb\s/deb-src /; s/^Types:.*/Types: deb-src/' "$file" >"$work/sources/${file##*/}"
    done
    local apt=(apt-get -q -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$work/sources"
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work")
    "${apt[@]}" update >&2
    (cd "$work" && "${apt[@]}" source --download-only "$package" >&2)
    # Debian's patches fit the server to the system's folders, which these scripts stay out of.
    tar -xf "$work"/*.orig.tar.bz2 -C "$work/source" --strip-components 1 --no-same-owner
}

# Sets $scratch to a folder for clusters. However the script ends, they are stopped and it is removed.
make_scratch() {
    scratch=$(mktemp -d -t stampede.XXXXXX)
    trap remove_scratch EXIT
    if ((EUID == 0)); then chown postgres: "$scratch"; fi
}

remove_scratch() {
    local pid_file as_owner=()
    if ((EUID == 0)); then as_owner=(sudo -u postgres); fi
    trap '' INT TERM
    cd /
    while read -r pid_file; do
        "${as_owner[@]}" "${PG_CONFIG%/*}/pg_ctl" stop -s -m immediate -D "${pid_file%/*}" 2>/dev/null || true
    done < <(find "$scratch" -name postmaster.pid 2>/dev/null)
    rm -rf "$scratch"
}
