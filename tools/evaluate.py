#!/usr/bin/env python
"""The same as `ordinal-rcnn evaluate`."""

import sys

from ordinal_rcnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
