#!/usr/bin/env python
"""The same as `ordinal-rcnn predict`."""

import sys

from ordinal_rcnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
