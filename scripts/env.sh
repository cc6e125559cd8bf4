# Sourced by the other scripts: enters the checkout's own virtual environment, making it if needed.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -d .venv ] || "${PYTHON:-python3}" -m venv .venv
# shellcheck disable=SC1090
source .venv/*/activate # bin on Unix, Scripts on Windows
