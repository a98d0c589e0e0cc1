#!/usr/bin/env python
"""The same as `ordinal-rcnn export`."""

import sys

from ordinal_rcnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["export", *sys.argv[1:]]))
