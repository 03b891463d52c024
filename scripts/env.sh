# Sourced by the other scripts: `install EXTRAS` makes .venv hold this checkout, and puts it on PATH.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# uv leaves bytecode to the first import. Unless that may keep it, every run compiles it anew.
unset PYTHONDONTWRITEBYTECODE

install() {
    local venv="$root/.venv" wanted
    local stamp="$venv/installed${1:-}"
    wanted=$(cat "$root/pyproject.toml" "$root"/jaxpretrain/native/*.{cc,h} | cksum)
    if [ "$wanted" != "$(cat "$stamp" 2>/dev/null)" ]; then
        echo "Installing into $venv. This happens once." >&2
        [ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
        [ -x "$venv/bin/uv" ] || "$venv/bin/python" -m pip install --quiet uv
        # uv is ten times as fast, but reads none of pip's settings, such as a mirror's address.
        "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --editable "$root${1:-}" || {
            echo "uv failed, so pip installs instead. That takes a few minutes." >&2
            "$venv/bin/python" -m pip install --quiet --editable "$root${1:-}"
        }
        # An install with extras serves the plain command too.
        echo "$wanted" | tee "$venv/installed" >"$stamp"
    fi
    PATH="$venv/bin:$PATH"
}
