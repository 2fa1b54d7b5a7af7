#!/usr/bin/env bash
# Builds coordd for linux/arm64, and runs its demo under qemu-user. QEMU names the emulator.
#
# The demo starts its own binary again for each node and worker, so the kernel must know the emulator. It is registered
# in a user namespace, which needs Linux 6.7 and leaves the machine as it was.
set -euo pipefail
cd "$(dirname "$0")/.."

qemu=$(command -v "${QEMU:-qemu-aarch64-static}") || {
	echo "there is no ${QEMU:-qemu-aarch64-static} command; install qemu-user-static" >&2
	exit 1
}

if [[ ${1:-} != --inside ]]; then
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 "${GO:-go}" build -trimpath -o bin/arm64/coordd ./cmd/coordd
	exec unshare --map-root-user --mount scripts/demo-arm64.sh --inside
fi

mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
# At offset 18 an ELF file names its processor, and 0xb7 is arm64.
printf '%s\n' ":arm64:M:18:\\xb7\\x00::$qemu:F" >/proc/sys/fs/binfmt_misc/register
bin/arm64/coordd version
bin/arm64/coordd demo --from "$("${GO:-go}" env GOROOT)/src/net"
