#!/usr/bin/env python3
"""Watch the cameras of a camera file: run_monitor.py --cameras cams.yaml"""

from monitor.__main__ import main

if __name__ == "__main__":
    main()
