# Sourced by the other scripts: `install EXTRAS` makes .venv hold this checkout, and puts it on PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

install() {
    local venv="$root/.venv"
    local stamp="$venv/installed${1:-}"
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Installing into $venv. This happens once." >&2
        [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
        "$venv/bin/python" -m pip install --quiet --editable "$root${1:-}"
        cp "$root/pyproject.toml" "$stamp"
    fi
    PATH="$venv/bin:$PATH"
}
