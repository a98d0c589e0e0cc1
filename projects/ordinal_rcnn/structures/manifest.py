from .vehicles import Manifest, ManifestRow, read_manifest  # noqa: F401  # MOVED
