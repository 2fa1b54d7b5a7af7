#!/usr/bin/env bash
# Runs ruff on all Python of the project, and mypy in strict mode on the package. pyproject.toml has their settings.

# shellcheck source=python-lib.sh
source "$(dirname "$0")/python-lib.sh"

environment lint ruff==0.17.8 mypy==2.5.0 hatchling==1.33.0
cd "$root"
"$fetched/lint/bin/ruff" check --no-cache
"$fetched/lint/bin/ruff" format --no-cache --check python
"$fetched/lint/bin/mypy" --cache-dir "$fetched/mypy-cache"
