#!/usr/bin/env python
"""The same as `ordinal-rcnn dataset`."""

import sys

from ordinal_rcnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["dataset", *sys.argv[1:]]))
