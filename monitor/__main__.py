"""Where the monitor starts."""

import signal


def main() -> None:
    # Imports take a second or more, and SIGHUP would end the process. It waits for `serve`.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    from monitor import cli

    cli.main()


if __name__ == "__main__":
    main()
