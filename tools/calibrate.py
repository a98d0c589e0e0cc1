#!/usr/bin/env python
"""The same as `ordinal-rcnn calibrate`."""

import sys

from ordinal_rcnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["calibrate", *sys.argv[1:]]))
