#!/usr/bin/env python
"""The same as `ordinal-rcnn visualize`."""

import sys

from ordinal_rcnn.cli import main

if __name__ == "__main__":
    sys.exit(main(["visualize", *sys.argv[1:]]))
