#!/usr/bin/env bash
# Checks the example alert rules with promtool: that they parse, that each fires
# when it should, and that none fires on a healthy cluster.
set -euo pipefail
cd "$(dirname "$0")/../deploy"

promtool=${PROMTOOL:-promtool}
if ! command -v "$promtool" >/dev/null; then
	echo "check-alerts: $promtool not found: install Debian's prometheus package, or set PROMTOOL to its absolute path" >&2
	exit 1
fi
"$promtool" check rules alerts.yml
"$promtool" test rules alerts_test.yml
