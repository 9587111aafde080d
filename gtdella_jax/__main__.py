"""The command's entry point. It imports nothing slow until signals are handled."""

import os
import signal
import sys


def main() -> None:
    """Run the command line in this process."""
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _exit)
    from gtdella_jax.uses import cli

    cli.main()


def _exit(number: int, _: object) -> None:
    """Exit at once. An exception could be swallowed by the code that it happens to interrupt."""
    for draft in getattr(sys.modules.get("gtdella_jax.driver.runtime.atomic"), "DRAFTS", ()):
        draft.unlink(missing_ok=True)
    if os.isatty(2):
        os.write(2, b"\x1b[?25h\n")  # a spinner hides the cursor
    os._exit(128 + number)


if __name__ == "__main__":
    main()
