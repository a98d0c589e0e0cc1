#!/usr/bin/env python
"""The same as `ordinal-rcnn decide`."""

import sys

from ordinal_rcnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["decide", *sys.argv[1:]]))
