"""The `coordd` command, which is the binary inside this package."""

import os
import signal
import sys

from ._binary import binary


def main() -> None:
    # Python ignores SIGPIPE, and the binary would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(binary(), ["coordd", *sys.argv[1:]])


if __name__ == "__main__":
    main()
