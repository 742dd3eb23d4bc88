# shellcheck shell=bash
# Selects the Python interpreter and creates .venv. Source it from the repository root.

python_version=$(tr -d '[:space:]' <.python-version)

# Succeeds if the executable $1 runs and is Python $2 (major.minor).
check_python_version() {
    [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$2" ]
}

# Prints the absolute path of Python $1 (major.minor), or fails with installation instructions.
find_python() (
    # A pyenv shim is on PATH for every installed version, but runs only for the selected one.
    export PYENV_VERSION=$1
    while read -r candidate; do
        if check_python_version "$candidate" "$1"; then
            "$candidate" -c 'import sys; print(sys.executable)'
            exit
        fi
    done < <(type -aP "python$1" python3)
    echo "Python $1 was not found: PATH has no working python$1." >&2
    echo "Install it with 'uv python install $1', 'pyenv install $1' or your package manager." >&2
    exit 1
)

# Creates .venv, unless it already runs the version in .python-version.
ensure_venv() {
    local python
    if check_python_version .venv/bin/python "$python_version" && [ -x .venv/bin/pip ]; then
        return
    fi
    python=$(find_python "$python_version") || return
    if [ -e .venv ]; then echo "Rebuilding .venv with Python $python_version." >&2; fi
    "$python" -m venv --clear .venv
}
