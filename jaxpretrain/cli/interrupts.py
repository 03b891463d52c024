"""Ctrl-C ends a command promptly, even while XLA compiles or computes and Python must wait."""

import os
import signal
import socket
import threading
import time

# Long enough for Python to clean up, if it has control.
_GRACE_SECONDS = 1.0


def end_soon_after_interrupt() -> None:
    """Files are written atomically, so ending at any moment leaves each one whole."""
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach())

    def watch() -> None:
        while heard.recv(1)[0] != signal.SIGINT:
            pass
        time.sleep(_GRACE_SECONDS)
        # A progress bar may have hidden the cursor.
        os.write(2, b"\x1b[?25h\n" if os.isatty(2) else b"\n")
        os._exit(128 + signal.SIGINT)

    threading.Thread(target=watch, daemon=True).start()
